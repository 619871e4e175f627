"""Anthropic's messages and their content blocks, read into a conversation."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Literal

from msgspec import Raw, Struct

from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.request import Function, Message, ToolCall
from textgen_runtime.server.routes import content
from textgen_runtime.server.routes.anthropic.signature import omitted_in
from textgen_runtime.server.routes.body import NULL, OPTIONAL, read
from textgen_runtime.server.routes.content import Piece
from textgen_runtime.server.routes.refusals import required, unsupported

# Claude Code opens its system prompt with this line. It differs in each request, and so would defeat the prefix cache.
BILLING_LINE = "x-anthropic-billing-header:"
_ROLE_OF_BLOCK = {
    "tool_use": "assistant",
    "thinking": "assistant",
    "redacted_thinking": "assistant",
    "tool_result": "user",
}
# What each kind of block may hold, which bounds how deep blocks nest.
_IN_A_DOCUMENT = frozenset({"text", "image"})
_IN_A_MESSAGE = _IN_A_DOCUMENT | {"document", "search_result"}
_IN_A_RESULT = _IN_A_MESSAGE | {"tool_reference"}

Role = Literal["user", "assistant", "system"]


class Source(Struct):
    type: str
    data: str | None = None
    url: str | None = None
    content: Raw = OPTIONAL


class Citations(Struct):
    enabled: bool | None = None


class Transformations(Struct):
    oversized_image: str | None = None


class Block(Struct):
    """The Raw fields have another type in each kind of block, so they are read once the kind is known."""

    type: str
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    source: Source | str | None = None
    transformations: Transformations | None = None
    title: str | None = None
    context: str | None = None
    citations: Citations | list[Raw] | None = None
    id: str | None = None
    name: str | None = None
    input: Raw = OPTIONAL
    tool_use_id: str | None = None
    tool_name: str | None = None
    content: Raw = OPTIONAL
    is_error: bool | None = None
    status: str | None = None


class TurnConfig(Struct):
    effort: str | None = None


class Turn(Struct):
    role: Role
    content: str | list[Block] = []
    clear_at: Literal["next_user_message", "never"] | None = None
    output_config: TurnConfig | None = None


def conversation(system: str | list[Block] | None, turns: list[Turn]) -> list[Message]:
    """Neighbouring turns of one role are one turn."""
    last_user = max((index for index, turn in enumerate(turns) if turn.role == "user"), default=-1)
    shown = [
        (turn, f"messages[{index}].content")
        for index, turn in enumerate(turns)
        if turn.clear_at != "next_user_message" or index >= last_user
    ]
    messages = list(_messages("system", _blocks(Turn("system", system), "system"))) if system else []
    for role, run in groupby(shown, lambda each: each[0].role):
        messages += _messages(role, (block for turn, field in run for block in _blocks(turn, field)))
    return messages


def _blocks(turn: Turn, field: str) -> Iterable[tuple[Block, str]]:
    """Each with its place in the request."""
    if isinstance(turn.content, str):
        return [(Block("text", turn.content), field)]
    if turn.role == "user" and not turn.content:
        raise ApiError("invalid_request", f"{field} is empty", field)
    return ((block, f"{field}[{index}]") for index, block in enumerate(turn.content))


def _messages(role: Role, blocks: Iterable[tuple[Block, str]]) -> Iterator[Message]:
    """The results of tools are blocks of a user's turn here, and messages of their own in a conversation."""
    pieces: list[Piece] = []
    thoughts: list[str] = []
    calls: list[ToolCall] = []
    for block, at in blocks:
        if (owner := _ROLE_OF_BLOCK.get(block.type, role)) != role:
            raise ApiError("invalid_request", f"{at}: put a {block.type} block in a message of the {owner}", at)
        match block.type:
            case "tool_result":
                yield _result(block, at)
            case "tool_use":
                calls.append(_call(block, at))
            case "thinking" | "redacted_thinking":
                thoughts += filter(None, [block.thinking or omitted_in(block.signature)])
            case "text" if role == "system" and _is_billing_line(block.text or ""):
                pass
            case _:
                pieces += _pieces(block, at, _IN_A_MESSAGE)
    if pieces or calls:
        message = Message(role, "", tool_calls=calls or None, reasoning_content="\n".join(thoughts) or None)
        yield content.filled(message, pieces)


def _is_billing_line(text: str) -> bool:
    return text.startswith(BILLING_LINE) and "\n" not in text.rstrip()


def _call(block: Block, field: str) -> ToolCall:
    arguments = "{}" if block.input == NULL else bytes(block.input).decode()
    return ToolCall(required(block.id, f"{field}.id"), Function(required(block.name, f"{field}.name"), arguments))


def _result(block: Block, field: str) -> Message:
    pieces = list(_nested(block.content, f"{field}.content", _IN_A_RESULT))
    if block.is_error or block.status == "failed":  # chat templates have no other place to say so
        pieces.insert(0, "The tool failed.")
    return content.filled(Message("tool", "", tool_call_id=required(block.tool_use_id, f"{field}.tool_use_id")), pieces)


def _nested(given: Raw, field: str, kinds: frozenset[str]) -> Iterator[Piece]:
    if memoryview(given)[0] == ord('"'):
        yield read(given, str, field)
    elif given != NULL:
        for index, block in enumerate(read(given, list[Block], field)):
            yield from _pieces(block, f"{field}[{index}]", kinds)


def _pieces(block: Block, field: str, kinds: frozenset[str]) -> Iterator[Piece]:
    if block.type not in kinds:
        raise content.unreadable(block.type, field)
    if isinstance(block.citations, Citations) and block.citations.enabled:
        raise unsupported(f"{field}.citations", "leave it out, and ask for quotations in the prompt")
    match block.type:
        case "text":
            yield required(block.text, f"{field}.text")
        case "image":
            if block.transformations and block.transformations.oversized_image == "error":
                raise unsupported(f"{field}.transformations", "the engine scales images by itself, so leave it out")
            yield _image(_source(block, field), field)
        case "document":
            yield from filter(None, (block.title, block.context))
            yield from _document(_source(block, field), f"{field}.source")
        case "search_result":
            yield from (each for each in (block.title, block.source) if isinstance(each, str))
            yield from _nested(block.content, f"{field}.content", _IN_A_DOCUMENT)
        case "tool_reference":  # it would load a deferred tool, and here the model has every tool from the start
            yield required(block.tool_name, f"{field}.tool_name")


def _source(block: Block, field: str) -> Source:
    if not isinstance(block.source, Source):
        raise ApiError("invalid_request", f"{field}.source: expected an object", f"{field}.source")
    return block.source


def _image(source: Source, field: str) -> Piece:
    if source.type == "file":
        raise content.stored_image(field)
    if source.type == "url":
        return content.image(required(source.url, f"{field}.source.url"), field)
    return content.image(required(source.data, f"{field}.source.data"), field)


def _document(source: Source, field: str) -> Iterator[Piece]:
    if source.type == "text":
        yield required(source.data, f"{field}.data")
    elif source.type == "content":
        yield from _nested(source.content, f"{field}.content", _IN_A_DOCUMENT)
    else:
        raise unsupported(f"{field}.type", "send the document's text, or its pages as images", source.type)
