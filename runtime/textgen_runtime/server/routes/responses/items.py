"""The input items of a response, read into a conversation."""

from dataclasses import dataclass, field
from typing import Literal

import msgspec
from msgspec import Raw, Struct, structs

from textgen_runtime.http.errors import ApiError, quoted
from textgen_runtime.server.request import Function, Message, ToolCall
from textgen_runtime.server.routes import content, messages
from textgen_runtime.server.routes.body import NULL, OPTIONAL, read
from textgen_runtime.server.routes.messages import ChatMessage, Part
from textgen_runtime.server.routes.refusals import required, unsupported
from textgen_runtime.server.routes.responses.toolbox import Address, CustomArguments, ResponsesTool, Toolbox


class InputItem(Struct):
    """The Raw fields have another type in each kind of item, so they are read once the kind is known."""

    type: str | None = None
    id: str | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | list[str | Part] | None = None
    summary: list[Part] | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: Raw = OPTIONAL
    input: Raw = OPTIONAL
    output: Raw = OPTIONAL
    tools: Raw = OPTIONAL

    @property
    def kind(self) -> str:
        return self.type or ("item_reference" if self.id and not (self.role or self.content) else "message")


@dataclass(slots=True)
class _AssistantTurn:
    """Here thinking, text and each call are items of their own; in a conversation, they are one message."""

    thoughts: list[str] = field(default_factory=list)
    said: Message | None = None
    calls: list[ToolCall] = field(default_factory=list)

    def messages(self) -> list[Message]:
        if not (self.said or self.calls):
            return []  # thinking that led to nothing, as in a reply that was cut
        message = self.said or Message("assistant", "")
        thinking = "\n".join(self.thoughts)
        return [structs.replace(message, tool_calls=self.calls or None, reasoning_content=thinking or None)]


def conversation(items: list[InputItem], toolbox: Toolbox) -> list[Message]:
    """Tools that the items declare are added to the toolbox."""
    turns: list[Message] = []
    assistant = _AssistantTurn()
    for index, item in enumerate(items):
        at = f"input[{index}]"
        match item.kind:
            case "message" | "function_call_output" | "custom_tool_call_output":
                message = _message(item, at)
                if message.role != "assistant" or assistant.said:
                    turns += assistant.messages()
                    assistant = _AssistantTurn()
                if message.role == "assistant":
                    assistant.said = message
                else:
                    turns.append(message)
            case "function_call" | "custom_tool_call":
                assistant.calls.append(_call(item, at))
            case "reasoning":
                assistant.thoughts += _thoughts(item)
            case "additional_tools":
                toolbox.add(read(item.tools, list[ResponsesTool], f"{at}.tools"), f"{at}.tools")
            case "item_reference":
                _pass_over_reference(required(item.id, f"{at}.id"), at)
            case other:
                raise unsupported(
                    f"{at}.type", "send messages, reasoning, and the calls and outputs of your own tools", other
                )
    return turns + assistant.messages()


def _message(item: InputItem, at: str) -> Message:
    if item.kind == "message":
        return messages.message(ChatMessage(required(item.role, f"{at}.role"), item.content), at)
    result = Message("tool", "", tool_call_id=required(item.call_id, f"{at}.call_id"))
    if item.output == NULL:
        return result
    is_text = memoryview(item.output)[0] == ord('"')
    output = read(item.output, str, f"{at}.output") if is_text else read(item.output, list[Part], f"{at}.output")
    return content.filled(result, messages.pieces(output, f"{at}.output"))


def _call(item: InputItem, at: str) -> ToolCall:
    name = Address(required(item.name, f"{at}.name"), item.namespace).flat
    if item.kind == "custom_tool_call":
        arguments = msgspec.json.encode(CustomArguments(read(item.input, str, f"{at}.input"))).decode()
    else:
        arguments = "" if item.arguments == NULL else read(item.arguments, str, f"{at}.arguments")
    return ToolCall(required(item.call_id, f"{at}.call_id"), Function(name, arguments))


def _thoughts(item: InputItem) -> list[str]:
    parts = [item.content] if isinstance(item.content, str) else item.content or item.summary or ()
    return [text for part in parts if (text := part if isinstance(part, str) else part.text)]


def _pass_over_reference(id: str, at: str) -> None:
    """A conversation makes sense without its earlier thinking, but not without a message or a call."""
    if not id.startswith("rs_"):
        cause = f"{at} refers to the item {quoted(id)}, and this service stores nothing"
        remedy = "set store: false, so that your client sends whole items"
        raise ApiError("unsupported_parameter", f"{cause}: {remedy}", at)
