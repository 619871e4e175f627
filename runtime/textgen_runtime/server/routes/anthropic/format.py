"""A reply in the Messages API: a list of content blocks, each of which a stream starts, fills and stops."""

import secrets
from typing import Literal, Self

from msgspec import UNSET, Raw, Struct, UnsetType, field, structs

from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.reply import Choice, Logprobs, Reply, Usage
from textgen_runtime.server.request import ToolCall
from textgen_runtime.server.routes.anthropic.signature import signature
from textgen_runtime.server.routes.stream import Format, named_event

StopReason = Literal["end_turn", "stop_sequence", "tool_use", "max_tokens", "model_context_window_exceeded"]

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    405: "invalid_request_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


class TextBlock(Struct, tag="text"):
    text: str


class ThinkingBlock(Struct, tag="thinking"):
    thinking: str
    signature: str


class ToolUseBlock(Struct, tag="tool_use"):
    id: str
    name: str
    input: Raw


class MessageUsage(Struct):
    input_tokens: int
    """Without those that were read from the cache."""
    output_tokens: int
    cache_read_input_tokens: int
    cache_creation_input_tokens: int = 0

    @classmethod
    def of(cls, usage: Usage) -> Self:
        return cls(usage.prompt_tokens - usage.cached_tokens, usage.completion_tokens, usage.cached_tokens)


class Ending(Struct, kw_only=True):
    stop_reason: StopReason | None = None
    stop_sequence: str | None = None
    choice_scores: dict[str, float] | UnsetType = UNSET
    shortened: bool | UnsetType = UNSET


class AnthropicMessage(Ending, kw_only=True):
    id: str = field(default_factory=lambda: f"msg_{secrets.token_hex(12)}")
    type: Literal["message"] = "message"
    role: Literal["assistant"] = "assistant"
    model: str
    content: list[TextBlock | ThinkingBlock | ToolUseBlock]
    usage: MessageUsage


class AnthropicErrorDetail(Struct):
    type: str
    message: str
    code: str
    param: str | None


class AnthropicError(Struct, tag="error"):
    error: AnthropicErrorDetail

    @classmethod
    def of(cls, error: ApiError) -> Self:
        # Clients know by these words that they should shorten the conversation.
        opening = "prompt is too long: " if error.code == "context_length_exceeded" else ""
        kind = _ERROR_TYPES.get(error.status, "api_error")
        return cls(AnthropicErrorDetail(kind, opening + error.message, error.code, error.param))


class MessagesFormat(Format):
    def __init__(self, model: str, context_length: int | None, *, shows_thinking: bool) -> None:
        self._model = model
        self._context_length = context_length
        self._shows_thinking = shows_thinking
        self._usage = Usage()
        self._omitted: list[str] = []  # of the open block
        self._index = -1
        self._open: Literal["text", "thinking", "tool_use"] | None = None

    def whole(self, reply: Reply) -> AnthropicMessage:
        (choice,) = reply.choices
        blocks: list[TextBlock | ThinkingBlock | ToolUseBlock] = []
        if choice.reasoning:
            shown, omitted = (choice.reasoning, "") if self._shows_thinking else ("", choice.reasoning)
            blocks.append(ThinkingBlock(shown, signature(omitted)))
        if choice.text or _is_blank(choice):
            blocks.append(TextBlock(choice.text))
        blocks += [
            ToolUseBlock(call.id, call.function.name, Raw(call.function.arguments)) for call in choice.tool_calls
        ]
        ending = structs.asdict(self._ending(choice))
        return AnthropicMessage(model=self._model, content=blocks, usage=MessageUsage.of(reply.usage), **ending)

    def count(self, index: int, usage: Usage) -> None:
        self._usage = usage

    def opening(self) -> bytes:
        message = AnthropicMessage(model=self._model, content=[], usage=MessageUsage.of(self._usage))
        return named_event("message_start", {"message": message})

    def piece(self, index: int, text: str, reasoning: str, logprobs: Logprobs | None) -> bytes:
        events = b""
        if reasoning:
            events += b"" if self._open == "thinking" else self._start("thinking", ThinkingBlock("", ""))
            if self._shows_thinking:
                events += self._delta("thinking_delta", thinking=reasoning)
            else:
                self._omitted.append(reasoning)
        if text:
            events += b"" if self._open == "text" else self._start("text", TextBlock(""))
            events += self._delta("text_delta", text=text)
        return events

    def finish(self, index: int, choice: Choice) -> bytes:
        events = self._start("text", TextBlock("")) if _is_blank(choice) else b""
        events += b"".join(map(self._call, choice.tool_calls)) + self._stop()
        ending = {"delta": self._ending(choice), "usage": MessageUsage.of(choice.usage)}
        return events + named_event("message_delta", ending)

    def closing(self, reply: Reply) -> bytes:
        return named_event("message_stop", {})

    def failure(self, error: ApiError) -> bytes:
        return named_event("error", {"error": AnthropicError.of(error).error})

    def _ending(self, choice: Choice) -> Ending:
        reason = self._stop_reason(choice)
        return Ending(
            stop_reason=reason,
            stop_sequence=choice.stop if reason == "stop_sequence" else None,
            choice_scores=choice.scores or UNSET,
            shortened=choice.shortened or UNSET,
        )

    def _stop_reason(self, choice: Choice) -> StopReason:
        if choice.finish_reason == "tool_calls":
            return "tool_use"
        if choice.finish_reason == "stop":
            return "stop_sequence" if choice.stop else "end_turn"
        used = choice.usage.prompt_tokens + choice.usage.completion_tokens
        is_full = self._context_length and used >= self._context_length - 1  # the last token is never given out
        return "model_context_window_exceeded" if is_full else "max_tokens"

    def _call(self, call: ToolCall) -> bytes:
        start = self._start("tool_use", ToolUseBlock(call.id, call.function.name, Raw(b"{}")))
        return start + self._delta("input_json_delta", partial_json=call.function.arguments)

    def _start(self, kind: Literal["text", "thinking", "tool_use"], block: object) -> bytes:
        events = self._stop()
        self._open, self._index = kind, self._index + 1
        return events + named_event("content_block_start", {"index": self._index, "content_block": block})

    def _delta(self, kind: str, **fields: str) -> bytes:
        return named_event("content_block_delta", {"index": self._index, "delta": {"type": kind, **fields}})

    def _stop(self) -> bytes:
        if self._open is None:
            return b""
        events = (
            self._delta("signature_delta", signature=signature("".join(self._omitted)))
            if self._open == "thinking"
            else b""
        )
        self._open, self._omitted = None, []
        return events + named_event("content_block_stop", {"index": self._index})


def _is_blank(choice: Choice) -> bool:
    """A finished reply with nothing in it still gets a text block, since an empty answer may be the right one."""
    return choice.finish_reason == "stop" and not choice.text
