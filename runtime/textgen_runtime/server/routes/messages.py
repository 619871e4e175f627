"""Messages and their parts, as OpenAI's APIs spell them."""

from collections.abc import Iterator, Sequence
from typing import Final, Literal, TypeGuard

from msgspec import Raw, Struct

from textgen_runtime.server.request import Conversation, Function, Message, ToolCall
from textgen_runtime.server.routes import content
from textgen_runtime.server.routes.refusals import required, unsupported

_USE_TOOLS = "use tools, tool_calls and messages of the role tool"
_PLAIN_ROLES: Final = ("system", "user", "assistant")


class ImageUrl(Struct):
    url: str


class Part(Struct):
    type: str
    text: str | None = None
    refusal: str | None = None
    thinking: str | None = None
    image_url: str | ImageUrl | None = None
    file_id: str | None = None


class PastCall(Struct):
    id: str
    type: str = "function"
    function: Function | None = None


class ChatMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[str | Part] | None = None
    name: str | None = None
    tool_calls: list[PastCall] | None = None
    tool_call_id: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    refusal: str | None = None
    function_call: dict[str, Raw] | None = None
    audio: dict[str, Raw] | None = None


def conversation(given: list[ChatMessage]) -> Conversation:
    return Conversation([_plain(each) or message(each, f"messages[{index}]") for index, each in enumerate(given)])


def _plain(given: ChatMessage) -> Message | None:
    """Returns the usual message, a role and its text, which needs no checks. None for any other."""
    role, text = given.role, given.content
    if role in _PLAIN_ROLES and isinstance(text, str) and given == ChatMessage(role, text):
        return Message(role, text)
    return None


def message(given: ChatMessage, field: str) -> Message:
    if given.role == "function":
        raise unsupported(f"{field}.role", _USE_TOOLS, given.role)
    if given.function_call:
        raise unsupported(f"{field}.function_call", _USE_TOOLS)
    if given.audio:
        raise unsupported(f"{field}.audio", "send its transcript as content")
    if given.content is None and given.role not in ("assistant", "tool"):
        required(given.content, f"{field}.content")
    said = given.content or given.refusal or ""
    turn = Message(
        role="system" if given.role == "developer" else given.role,
        content=said if isinstance(said, str) else "",
        name=given.name,
        tool_calls=_calls(given.tool_calls, f"{field}.tool_calls") if given.tool_calls else None,
        tool_call_id=given.tool_call_id,
        reasoning_content=given.reasoning_content or given.reasoning or _thinking_in(said),
    )
    return turn if isinstance(said, str) else content.filled(turn, pieces(said, f"{field}.content"))


def pieces(given: str | Sequence[str | Part], field: str) -> Iterator[content.Piece]:
    if isinstance(given, str):
        yield given
    else:
        yield from (_piece(part, f"{field}[{index}]") for index, part in enumerate(given) if not _is_thinking(part))


def _is_thinking(part: str | Part) -> TypeGuard[Part]:
    """Such a part is not OpenAI's, but vLLM takes it."""
    return isinstance(part, Part) and part.type == "thinking"


def _thinking_in(given: str | list[str | Part]) -> str | None:
    return (
        None
        if isinstance(given, str)
        else "\n".join(part.thinking or "" for part in given if _is_thinking(part)) or None
    )


def _piece(part: str | Part, field: str) -> content.Piece:
    if isinstance(part, str):  # not OpenAI's, but vLLM takes it
        return part
    match part.type:
        case "text" | "input_text" | "output_text":
            return required(part.text, f"{field}.text")
        case "refusal":
            return required(part.refusal, f"{field}.refusal")
        case "image_url" | "input_image":
            if part.file_id:
                raise content.stored_image(field)
            url = required(part.image_url, f"{field}.image_url")
            return content.image(url if isinstance(url, str) else url.url, field)
    raise content.unreadable(part.type, field)


def _calls(given: list[PastCall], field: str) -> list[ToolCall]:
    calls = []
    for index, call in enumerate(given):
        if call.type != "function":
            raise unsupported(f"{field}[{index}].type", "send it as the call of a function", call.type)
        calls.append(ToolCall(call.id, required(call.function, f"{field}[{index}].function")))
    return calls
