"""What a model's files say of it, in terms that belong to no engine. It is part of an inspection, and so is stored."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

Task = Literal["generate", "embed", "rerank"]


class Value(BaseModel):
    """A part of a message between releases. Readers skip the fields that they do not know."""

    model_config = ConfigDict(frozen=True, alias_generator=to_camel, populate_by_name=True, serialize_by_alias=True)


class Dimensions(Value):
    """What sizes the KV cache and the experts; `None` where config.json does not tell, or the usual holds."""

    layers: int | None = None
    hidden_size: int | None = None
    attention_heads: int | None = None
    vocab_size: int | None = None

    full_layers: int | None = None
    """How many layers cache every token. Usually all that have neither a window nor a recurrent state."""
    kv_heads: int | None = None
    head_size: int | None = None
    value_size: int | None = None
    """Of one head. Usually that of its key."""
    kv_lora_rank: int | None = None
    """Latent attention caches one vector of this size, and of `rope_head_size`, for all heads."""
    rope_head_size: int | None = None

    window_layers: int | None = None
    """How many attend only to a sliding window, or to the chunk that a token is in."""
    sliding_window: int | None = None
    window_kv_heads: int | None = None
    window_head_values: int | None = None
    """Key and value of one head in such a layer. Usually as in a full one."""

    recurrent_layers: int | None = None
    """How many keep a state of fixed size for each request."""
    convolution_values: int | None = None
    state_values: int | None = None
    """With `convolution_values`, the size of that state in one layer."""
    state_is_float32: bool | None = None

    packed_bytes: int | None = None
    """For one token in all layers: sparse attention's index and compressed keys, which have formats of their own."""

    experts: int | None = None
    """How many each layer of a mixture routes among."""
    unrouted_weights: int | None = None
    """About how many weights a mixture has beside those experts and its embeddings."""


class Quantization(Value):
    method: str = Field(max_length=128)
    bits: int | None = None
    cache_bits: int | None = None
    """Of a value in the KV cache, where the checkpoint asks for FP8 there."""


class Profile(Value):
    tasks: tuple[Task, ...] = Field(("generate", "embed"), min_length=1)
    """What its weights can do. The first is what they were made for."""
    unservable: str | None = None
    """Why no engine can serve it, with the remedy."""
    images: bool = False
    tool_formats: tuple[str, ...] = ()
    """How it writes tool calls: names of `ToolFormat`, the most exact first."""
    reasoning_formats: tuple[str, ...] = ()
    """The same, of `ReasoningFormat`."""
    pooling: str | None = None
    """How an embedder says that its tokens' vectors become one: mean, cls, lasttoken, and so on."""
    projects: bool = False
    """An embedder's vector passes through further layers after pooling."""
    tokenizer: Literal["transformers", "mistral", "none"] = "transformers"
    layout: Literal["transformers", "mistral", "both"] = "transformers"
    """Whose files are loaded. With `both` they are Transformers', and Mistral's lie beside them."""
