"""The request bodies. A field that is not here is refused, because the worker could only ignore it."""

import re
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from textgen_runtime.http.errors import ApiError

T = TypeVar("T")

Count = Annotated[int, Meta(ge=0, lt=2**31)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
Alternatives = Annotated[int, Meta(ge=0, le=20)]
Stop = Annotated[str, Meta(min_length=1, max_length=1024)]


class StructuredOutputs(Struct, forbid_unknown_fields=True):
    grammar: str
    """The front lowers every kind of constraint to this one."""


class StreamOptions(Struct, forbid_unknown_fields=True):
    include_usage: bool = False
    continuous_usage_stats: bool = False


class Fields(Struct, kw_only=True, forbid_unknown_fields=True):
    model: str | None = None
    n: Literal[1] = 1
    stream: bool = False
    stream_options: StreamOptions | None = None
    max_tokens: Count | None = None
    min_tokens: Count = 0
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_k: Annotated[int, Meta(ge=-1, lt=2**31)] | None = None
    top_p: Annotated[float, Meta(gt=0, le=1)] | None = None
    min_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    seed: int | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: Annotated[float, Meta(gt=0, le=2)] | None = None
    no_repeat_ngram_size: Annotated[int, Meta(ge=0, le=64)] | None = None
    logit_bias: dict[Count, Annotated[float, Meta(ge=-100, le=100)]] | None = None
    stop: Stop | Annotated[list[Stop], Meta(max_length=64)] | None = None
    stop_token_ids: list[Count] | None = None
    include_stop_str_in_output: bool = False
    ignore_eos: bool = False
    structured_outputs: StructuredOutputs | None = None
    add_special_tokens: bool | None = None
    return_token_ids: bool = False

    # These ask for nothing that could differ here: there is one tier, no cache between requests, and no control token
    # in a reply.
    cache_salt: str | None = None
    metadata: dict[str, object] | None = None
    prompt_cache_key: str | None = None
    safety_identifier: str | None = None
    service_tier: Literal["auto", "default"] | None = None
    skip_special_tokens: Literal[True] = True
    spaces_between_special_tokens: bool | None = None
    user: str | None = None


class Function(Struct):
    name: str
    arguments: str


class ToolCall(Struct):
    id: str
    function: Function


class Message(Struct, omit_defaults=True):
    role: str
    content: str | list[object] | None = None
    """The front sends parts only where there are images."""
    name: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    reasoning_content: str | None = None


class ChatRequest(Fields, kw_only=True):
    messages: Annotated[list[Message], Meta(min_length=1)]
    tools: list[dict[str, object]] | None = None
    tool_choice: Literal["auto", "none"] = "auto"
    documents: list[object] | None = None
    reasoning_effort: str | None = None
    chat_template_kwargs: dict[str, object] = {}
    add_generation_prompt: bool | None = None
    continue_final_message: bool = False
    logprobs: bool = False
    top_logprobs: Alternatives | None = None


class CompletionRequest(Fields, kw_only=True):
    prompt: str | list[Count]
    echo: bool = False
    logprobs: Alternatives | None = None


class DetokenizeRequest(Struct):
    tokens: list[Count]


class _Conversational(Struct):
    messages: msgspec.Raw = msgspec.Raw()


def read(body: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as problem:
        if unknown := re.match(r"Object contains unknown field `(.{1,80}?)`", str(problem)):
            message = f"{unknown[1]} is not a field that this engine can honour: leave it out"
            raise ApiError("unsupported_parameter", message, unknown[1]) from None
        field = re.search(r"`\$\.(\w+)", str(problem))
        raise ApiError("invalid_request", str(problem)[:500], field[1] if field else None) from None


def read_either(body: bytes) -> ChatRequest | CompletionRequest:
    return read(body, ChatRequest) if read(body, _Conversational).messages else read(body, CompletionRequest)
