"""What engines send back, read into one shape whether it is chat or completion, whole or streamed."""

import re

import msgspec
from msgspec import Raw, Struct

from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.reply import FinishReason, Logprobs, Usage

# vLLM's `repetition` is its own loop detector. Any reason not listed, such as `abort` or `error`, is a failure.
_FINISH_REASONS: dict[str, FinishReason] = {
    "stop": "stop",
    "length": "length",
    "repetition": "length",
    "tool_calls": "tool_calls",
}
_TOO_LONG = re.compile(r"context length|maximum model length|maximum allowed length|max_model_len", re.IGNORECASE)


class InternalEngineError(ApiError):
    """The engine answered 500: it is neither out of reach nor overloaded."""


class FunctionPart(Struct, gc=False):
    name: str | None = None
    arguments: str | None = None


class CallPart(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: FunctionPart | None = None


class Said(Struct, gc=False):
    content: str | None = None
    reasoning: str | None = None  # vLLM
    reasoning_content: str | None = None  # SGLang
    tool_calls: list[CallPart] | None = None


class EngineChoice(Struct, gc=False):
    text: str | None = None
    delta: Said | None = None
    message: Said | None = None
    logprobs: Logprobs | None = None
    finish_reason: str | None = None
    stop_reason: str | int | None = None  # vLLM: the stop string, or the token's id
    matched_stop: str | int | list[int] | None = None  # SGLang

    @property
    def stop(self) -> str | None:
        matched = self.stop_reason or self.matched_stop
        return matched if isinstance(matched, str) else None


class _Details(Struct, gc=False):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class EngineUsage(Struct, gc=False):
    prompt_tokens: int = 0
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None
    reasoning_tokens: int | None = None  # SGLang

    def usage(self) -> Usage:
        prompt, completion = self.prompt_tokens_details, self.completion_tokens_details
        return Usage(
            self.prompt_tokens,
            self.completion_tokens or 0,
            (prompt and prompt.cached_tokens) or 0,
            (completion and completion.reasoning_tokens) or self.reasoning_tokens or 0,
        )


class EngineError(Struct, gc=False):
    message: str | None = None
    code: int | str | None = None
    param: str | None = None


class Chunk(EngineError, gc=False):
    """A whole reply, or one event of a stream. SGLang's errors are flat, and vLLM's are under `error`."""

    choices: list[EngineChoice] | None = None
    usage: EngineUsage | None = None
    error: EngineError | str | None = None
    prompt_logprobs: Raw = Raw()


_decode = msgspec.json.Decoder(Chunk).decode


def read_chunk(data: bytes) -> Chunk:
    try:
        chunk = _decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError) as problem:
        raise ApiError("engine_error", f"the engine's reply cannot be read: {problem}") from None
    if chunk.error is not None or chunk.message is not None:
        raise failure(200, data)
    return chunk


def finish_reason(reason: str | None) -> FinishReason:
    if reason is None:
        raise ApiError("engine_error", "the engine stopped before the reply was finished")
    if reason not in _FINISH_REASONS:
        raise ApiError("engine_error", f"the engine gave up on the reply, with the finish reason {reason!r}")
    return _FINISH_REASONS[reason]


def failure(status: int, body: bytes) -> ApiError:
    """The engine's error as ours. In a stream the status is 200, and the real one is the error's code."""
    try:
        chunk = _decode(body)
        error = EngineError(chunk.error) if isinstance(chunk.error, str) else chunk.error or chunk
    except (msgspec.DecodeError, UnicodeDecodeError):
        error = EngineError()
    message = (error.message or body.decode(errors="replace"))[:1000]
    if status == 200:
        status = error.code if isinstance(error.code, int) else 500
    if status in (400, 413, 422):
        if _TOO_LONG.search(message):
            return ApiError("context_length_exceeded", message, "messages")
        return ApiError("invalid_request", f"the engine refused the request: {message}", error.param)
    kind = InternalEngineError if status == 500 else ApiError
    return kind("engine_error", f"the engine answered {status}: {message}")
