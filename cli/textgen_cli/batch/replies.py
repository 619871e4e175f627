"""The text and the finish reason in each route's reply."""

from collections.abc import Callable

import msgspec
from msgspec import Raw, Struct

from textgen_cli.batch.rows import Result


class _Message(Struct):
    content: str | None = None
    tool_calls: list[Raw] | None = None


class _Choice(Struct):
    finish_reason: str
    text: str = ""
    message: _Message | None = None


class _Choices(Struct):
    choices: tuple[_Choice]


class _Item(Struct):
    type: str
    content: list[dict[str, object]] = []
    name: str = ""
    arguments: str = ""


class _Response(Struct):
    status: str
    output: list[_Item]


def _text(body: bytes) -> Result:
    choice = msgspec.json.decode(body, type=_Choice)
    return Result(choice.text, choice.finish_reason)


def _choices(body: bytes) -> Result:
    (choice,) = msgspec.json.decode(body, type=_Choices).choices
    said = choice.message or _Message(choice.text)
    text = msgspec.json.encode(said.tool_calls).decode() if said.tool_calls else said.content or ""
    return Result(text, choice.finish_reason)


def _response(body: bytes) -> Result:
    response = msgspec.json.decode(body, type=_Response)
    if calls := [{"name": item.name, "arguments": item.arguments} for item in response.output if item.name]:
        return Result(msgspec.json.encode(calls).decode(), "tool_calls")
    text = "".join(str(part["text"]) for item in response.output if item.type == "message" for part in item.content)
    return Result(text, "stop" if response.status == "completed" else "length")


PATHS: dict[str, Callable[[bytes], Result]] = {
    "/v1/chat/completions": _choices,
    "/v1/completions": _choices,
    "/v1/responses": _response,
    "/v1/text-generation": _text,
}
