"""The text, the finish reason and the tokens in each route's reply."""

from collections.abc import Callable
from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct

from textgen_cli.batch.rows import CHAT_ROUTE, TEXT_ROUTE, Result

SHORTENED = "shortened"
"""The finish reason of an answer that the service brought to a valid end at the token limit."""


class _Usage(Struct):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    input_tokens: int = 0  # the Responses API's names
    output_tokens: int = 0


class _Message(Struct):
    content: str | None = None
    tool_calls: list[Raw] | None = None


class _Choice(Struct):
    finish_reason: str
    text: str = ""
    message: _Message | None = None
    shortened: bool | None = None
    choice_scores: dict[str, float] | None = None
    usage: _Usage | None = None


class _Choices(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]
    usage: _Usage | None = None


class _Item(Struct):
    type: str
    content: list[dict[str, object]] = []
    name: str = ""
    arguments: str = ""


class _Response(Struct):
    status: str
    output: list[_Item]
    shortened: bool | None = None
    choice_scores: dict[str, float] | None = None
    usage: _Usage | None = None


def _text(body: bytes) -> Result:
    choice = msgspec.json.decode(body, type=_Choice)
    return _result(choice.text, choice.finish_reason, choice, choice.usage)


def _choices(body: bytes) -> Result:
    """Of several choices, which only OpenAI's output has room for, one that was cut speaks for the row."""
    reply = msgspec.json.decode(body, type=_Choices)
    choice = next((each for each in reply.choices if each.finish_reason == "length"), reply.choices[0])
    said = choice.message or _Message(choice.text)
    text = msgspec.json.encode(said.tool_calls).decode() if said.tool_calls else said.content or ""
    return _result(text, choice.finish_reason, choice, reply.usage)


def _response(body: bytes) -> Result:
    response = msgspec.json.decode(body, type=_Response)
    if calls := [{"name": item.name, "arguments": item.arguments} for item in response.output if item.name]:
        text, finish_reason = msgspec.json.encode(calls).decode(), "tool_calls"
    else:
        parts = (part for item in response.output if item.type == "message" for part in item.content)
        text, finish_reason = "".join(str(part.get("text", "")) for part in parts), "stop"
    return _result(text, finish_reason if response.status == "completed" else "length", response, response.usage)


def _result(text: str, finish_reason: str, choice: _Choice | _Response, usage: _Usage | None) -> Result:
    usage = usage or _Usage()
    return Result(
        text,
        SHORTENED if choice.shortened else finish_reason,
        scores=choice.choice_scores,
        prompt_tokens=usage.prompt_tokens or usage.input_tokens,
        completion_tokens=usage.completion_tokens or usage.output_tokens,
    )


PATHS: dict[str, Callable[[bytes], Result]] = {
    CHAT_ROUTE: _choices,
    "/v1/completions": _choices,
    "/v1/responses": _response,
    TEXT_ROUTE: _text,
}
