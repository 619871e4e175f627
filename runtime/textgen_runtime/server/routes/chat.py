"""POST /v1/chat/completions."""

import random
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from textgen_runtime.server.reply import Choice, FinishReason, Logprobs, Reply
from textgen_runtime.server.request import ToolCall
from textgen_runtime.server.routes import messages, tools
from textgen_runtime.server.routes.body import read_body
from textgen_runtime.server.routes.fields import GenerationFields, StreamOptions
from textgen_runtime.server.routes.messages import ChatMessage
from textgen_runtime.server.routes.openai import ChoicesFormat, Envelope
from textgen_runtime.server.routes.route import Route, Visit
from textgen_runtime.server.routes.stream import event
from textgen_runtime.server.routes.tools import ChatTool, ToolChoice

_encode = msgspec.json.encode


class ChatRequest(GenerationFields, kw_only=True):
    messages: Annotated[list[ChatMessage], Meta(min_length=1)]
    tools: list[ChatTool] | None = None
    tool_choice: ToolChoice = None
    parallel_tool_calls: bool | None = None
    logprobs: bool | None = None
    top_logprobs: Annotated[int, Meta(ge=0, le=20)] | None = None
    stream_options: StreamOptions | None = None


class AssistantMessage(Struct, omit_defaults=True):
    role: Literal["assistant"]
    content: str | None
    refusal: None
    reasoning_content: str | None = None
    tool_calls: list[ToolCall] | None = None


class ChatChoice(Struct, omit_defaults=True):
    index: int
    message: AssistantMessage
    logprobs: Logprobs | None
    finish_reason: FinishReason
    choice_scores: dict[str, float] | None = None
    shortened: bool = False


class ChatDelta(Struct, omit_defaults=True):
    index: int
    delta: object
    logprobs: Logprobs | None
    finish_reason: FinishReason | None
    choice_scores: dict[str, float] | None = None
    shortened: bool = False


class ChatFormat(ChoicesFormat):
    def __init__(self, body: ChatRequest, model: str) -> None:
        kind = "chat.completion.chunk" if body.stream else "chat.completion"
        super().__init__(f"chatcmpl-{random.randbytes(12).hex()}", kind, model, body.stream_options)
        self._choices = body.n or 1

    def whole(self, reply: Reply) -> Envelope[ChatChoice]:
        return self.envelope([_choice(index, choice) for index, choice in enumerate(reply.choices)], reply.usage)

    def opening(self) -> bytes:
        # Nearly every event is a piece of text, so all that comes before the choice is encoded once.
        self._prefix = event(self.envelope([])).removesuffix(b"]}\n\n")
        return b"".join(self._delta(index, {"role": "assistant", "content": ""}) for index in range(self._choices))

    def piece(self, index: int, text: str, reasoning: str, logprobs: Logprobs | None) -> bytes:
        if reasoning or logprobs or self.running_usage:
            delta = {"content": text or None, "reasoning_content": reasoning or None}
            return self._delta(index, {name: value for name, value in delta.items() if value}, logprobs)
        template = b'%b{"index":%d,"delta":{"content":%b},"finish_reason":null}]}\n\n'
        return template % (self._prefix, index, _encode(text))

    def finish(self, index: int, choice: Choice) -> bytes:
        calls = [{"index": at, **msgspec.to_builtins(call)} for at, call in enumerate(choice.tool_calls)]
        held = b"".join(self._delta(index, {"tool_calls": [call]}) for call in calls)
        end = ChatDelta(index, {}, None, choice.finish_reason, choice.scores, choice.shortened)
        return held + self.chunk(index, end)

    def _delta(self, index: int, delta: object, logprobs: Logprobs | None = None) -> bytes:
        return self.chunk(index, ChatDelta(index, delta, logprobs, None))


def _choice(index: int, choice: Choice) -> ChatChoice:
    content = choice.text or (None if choice.tool_calls else "")
    said = AssistantMessage("assistant", content, None, choice.reasoning or None, choice.tool_calls or None)
    return ChatChoice(index, said, choice.logprobs, choice.finish_reason, choice.scores, choice.shortened)


async def handle(visit: Visit) -> None:
    body, unknown = read_body(visit.exchange.body, ChatRequest)
    form = ChatFormat(body, body.model or visit.served_name)
    with_logprobs = body.logprobs or body.top_logprobs
    request = body.request(
        [messages.conversation(body.messages)],
        unknown,
        own={"logprobs": True, "top_logprobs": body.top_logprobs} if with_logprobs else None,
        tools=tools.in_chat(body.tools, body.tool_choice, body.parallel_tool_calls),
        running_usage=form.running_usage,
    )
    await visit.answer(request, form)


ROUTE = Route(
    "POST",
    "/v1/chat/completions",
    "Chat, as in OpenAI's API",
    handle,
    ChatRequest,
    Envelope[ChatChoice],
    streams=True,
    task="generate",
)
