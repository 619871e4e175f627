"""What a model's files say of it, in terms that belong to no engine. It is part of an inspection, and so is stored."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

Task = Literal["generate", "embed", "rerank"]


class Value(BaseModel):
    """A part of a message between releases. Readers skip the fields that they do not know."""

    model_config = ConfigDict(frozen=True, alias_generator=to_camel, populate_by_name=True, serialize_by_alias=True)


class Dimensions(Value):
    """The numbers that size the KV cache; `None` where config.json does not tell."""

    layers: int | None = None
    hidden_size: int | None = None
    attention_heads: int | None = None
    kv_heads: int | None = None
    head_size: int | None = None
    kv_lora_rank: int | None = None
    rope_head_size: int | None = None
    sliding_window: int | None = None
    window_layers: int | None = None
    """How many of the layers attend only to the sliding window."""
    recurrent_layers: int | None = None
    """How many keep a state of fixed size in place of a KV cache."""
    vocab_size: int | None = None


class Quantization(Value):
    method: str = Field(max_length=128)
    bits: int | None = None


class Profile(Value):
    tasks: tuple[Task, ...] = Field(("generate", "embed"), min_length=1)
    """What its weights can do. The first is what they were made for."""
    images: bool = False
