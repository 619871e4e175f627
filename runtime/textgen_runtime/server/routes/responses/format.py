"""A reply in the Responses API: a list of output items, each of which a stream opens, fills and closes."""

import secrets
import time
from collections.abc import Mapping
from typing import Literal

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType, field, structs

from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.reply import Choice, Logprobs, Reply, Usage
from textgen_runtime.server.request import ToolCall
from textgen_runtime.server.routes.responses.toolbox import Address, CustomArguments
from textgen_runtime.server.routes.stream import Format, named_event

Status = Literal["in_progress", "completed", "incomplete"]
Echoed = object  # from the request; named, because `object` is also a field of Response


def _id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


class OutputText(Struct, tag="output_text"):
    text: str
    annotations: list[object] = []
    logprobs: list[Raw] = []


class ReasoningText(Struct, tag="reasoning_text"):
    text: str


class MessageItem(Struct, tag="message", kw_only=True):
    id: str = field(default_factory=lambda: _id("msg"))
    status: Status = "in_progress"
    role: Literal["assistant"] = "assistant"
    content: list[OutputText] = []


class ReasoningItem(Struct, tag="reasoning", kw_only=True):
    id: str = field(default_factory=lambda: _id("rs"))
    status: Status = "in_progress"
    summary: list[object] = []
    content: list[ReasoningText] = []


class CallItem(Struct, tag="function_call", kw_only=True):
    id: str = field(default_factory=lambda: _id("fc"))
    status: Status = "completed"
    call_id: str
    name: str
    namespace: str | UnsetType = UNSET
    arguments: str


class CustomCallItem(Struct, tag="custom_tool_call", kw_only=True):
    id: str = field(default_factory=lambda: _id("ctc"))
    status: Status = "completed"
    call_id: str
    name: str
    namespace: str | UnsetType = UNSET
    input: str


class ResponseUsage(Struct):
    input_tokens: int
    output_tokens: int
    total_tokens: int
    input_tokens_details: dict[str, int]
    output_tokens_details: dict[str, int]


class Response(Struct, kw_only=True):
    id: str = field(default_factory=lambda: _id("resp"))
    object: Literal["response"] = "response"
    created_at: int = field(default_factory=lambda: int(time.time()))
    status: Status | Literal["failed"] = "in_progress"
    model: str
    output: list[MessageItem | ReasoningItem | CallItem | CustomCallItem] = []
    usage: ResponseUsage | None = None
    error: dict[str, str] | None = None
    incomplete_details: dict[str, str] | None = None
    instructions: str | None
    max_output_tokens: int | None
    metadata: dict[str, str]
    parallel_tool_calls: bool
    temperature: float | None
    top_p: float | None
    tool_choice: Echoed
    tools: list[Echoed]
    store: Literal[False] = False
    choice_scores: dict[str, float] | UnsetType = UNSET
    shortened: bool | UnsetType = UNSET


class ResponsesFormat(Format):
    def __init__(self, shell: Response, addresses: Mapping[str, Address]) -> None:
        self._response = shell
        self._addresses = addresses
        self._sequence = -1
        self._open: MessageItem | ReasoningItem | None = None
        self._pieces: list[str] = []  # of the open item
        self._logprobs: list[Raw] = []  # of the open message, with those of the tokens that came before its text
        self._logprobs_sent = 0

    def whole(self, reply: Reply) -> Response:
        """The same steps as for a stream, so that the two cannot differ."""
        (choice,) = reply.choices
        self.piece(0, choice.text, choice.reasoning, choice.logprobs)
        self.finish(0, choice)
        return self._response

    def opening(self) -> bytes:
        return self._event("created", response=self._response) + self._event("in_progress", response=self._response)

    def piece(self, index: int, text: str, reasoning: str, logprobs: Logprobs | None) -> bytes:
        events = b""
        if logprobs:
            self._logprobs += logprobs.get("content") or ()
        if reasoning:
            events += self._enter(ReasoningItem) + self._part_event("reasoning_text.delta", delta=reasoning)
            self._pieces.append(reasoning)
        if text:
            new, self._logprobs_sent = self._logprobs[self._logprobs_sent :], len(self._logprobs)
            events += self._enter(MessageItem) + self._part_event("output_text.delta", delta=text, logprobs=new)
            self._pieces.append(text)
        return events

    def finish(self, index: int, choice: Choice) -> bytes:
        response = self._response
        status: Status = "incomplete" if choice.finish_reason == "length" else "completed"
        events = b"" if choice.text or choice.tool_calls or status == "incomplete" else self._enter(MessageItem)
        events += self._leave(status) + b"".join(map(self._call, choice.tool_calls))
        response.status, response.usage = status, _usage(choice.usage)
        response.choice_scores, response.shortened = choice.scores or UNSET, choice.shortened or UNSET
        if status == "incomplete":
            response.incomplete_details = {"reason": "max_output_tokens"}
        return events

    def closing(self, reply: Reply) -> bytes:
        return self._event(self._response.status, response=self._response)

    def failure(self, error: ApiError) -> bytes:
        # The flat fields are the API's; OpenAI's clients raise only for an event that has the key `error`.
        self._sequence += 1
        flat = {"code": error.code, "message": error.message, "param": error.param}
        events = named_event("error", {**flat, "sequence_number": self._sequence, **error.body()})
        self._response.status = "failed"
        self._response.error = {"code": "server_error", "message": error.message}
        return events + self._event("failed", response=self._response)

    def _enter(self, kind: type[MessageItem | ReasoningItem]) -> bytes:
        if isinstance(self._open, kind):
            return b""
        events = self._leave("completed")
        self._open, self._pieces = kind(), []
        self._response.output.append(self._open)
        part = OutputText("") if kind is MessageItem else ReasoningText("")
        return events + self._item_event("added", self._open) + self._part_event("content_part.added", part=part)

    def _leave(self, status: Status) -> bytes:
        item = self._open
        if item is None:
            return b""
        text = "".join(self._pieces)
        if isinstance(item, MessageItem):
            item.content = [OutputText(text, logprobs=self._logprobs)]
            events = self._part_event("output_text.done", text=text, logprobs=self._logprobs)
            self._logprobs, self._logprobs_sent = [], 0
        else:
            item.content = [ReasoningText(text)]
            events = self._part_event("reasoning_text.done", text=text)
        item.status, self._open = status, None
        return events + self._part_event("content_part.done", part=item.content[0]) + self._item_event("done", item)

    def _call(self, call: ToolCall) -> bytes:
        to, given = self._addresses[call.function.name], call.function.arguments
        item: CallItem | CustomCallItem
        if to.is_custom:
            kind, name = "custom_tool_call_input", "input"
            given = msgspec.json.decode(given, type=CustomArguments).input
            item = CustomCallItem(call_id=call.id, name=to.name, namespace=to.namespace or UNSET, input=given)
        else:
            kind, name = "function_call_arguments", "arguments"
            item = CallItem(call_id=call.id, name=to.name, namespace=to.namespace or UNSET, arguments=given)
        self._response.output.append(item)
        at = {"item_id": item.id, "output_index": len(self._response.output) - 1}
        return (
            self._item_event("added", structs.replace(item, status="in_progress", **{name: ""}))
            + self._event(f"{kind}.delta", **at, delta=given)
            + self._event(f"{kind}.done", **at, name=item.name, **{name: given})
            + self._item_event("done", item)
        )

    def _item_event(self, step: str, item: object) -> bytes:
        return self._event(f"output_item.{step}", output_index=len(self._response.output) - 1, item=item)

    def _part_event(self, name: str, **fields: object) -> bytes:
        output = self._response.output
        return self._event(name, item_id=output[-1].id, output_index=len(output) - 1, content_index=0, **fields)

    def _event(self, kind: str, /, **fields: object) -> bytes:
        self._sequence += 1
        return named_event(f"response.{kind}", {"sequence_number": self._sequence, **fields})


def _usage(usage: Usage) -> ResponseUsage:
    return ResponseUsage(
        usage.prompt_tokens,
        usage.completion_tokens,
        usage.prompt_tokens + usage.completion_tokens,
        {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        {"reasoning_tokens": usage.reasoning_tokens},
    )
