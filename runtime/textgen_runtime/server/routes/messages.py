"""Messages and tools, as OpenAI's APIs spell them."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from textgen_runtime.http.errors import ApiError, quoted
from textgen_runtime.server.request import Function, Message, ToolCall, Tools, ToolSpec
from textgen_runtime.server.routes.body import NULL, OPTIONAL, read_any

_MAX_TOOLS = 512

Role = Literal["system", "developer", "user", "assistant", "tool"]
ToolName = Annotated[str, Meta(pattern=r"^[^\s\"\\]+$", max_length=256)]


class Part(Struct):
    type: str
    text: str | None = None
    refusal: str | None = None


class ChatMessage(Struct):
    role: Role
    content: str | list[Part] | None = None
    name: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class FunctionSpec(Struct):
    name: ToolName
    description: str | None = None
    parameters: Raw = OPTIONAL


class ChatTool(Struct):
    type: str
    function: FunctionSpec | None = None


class _Named(Struct):
    name: str


class NamedChoice(Struct):
    type: Literal["function"]
    function: _Named | None = None
    name: str | None = None  # the Responses API's place for it


ToolChoice = Literal["none", "auto", "required"] | NamedChoice | None


def message(given: ChatMessage, field: str) -> Message:
    if given.content is None and given.role != "assistant":
        raise ApiError("invalid_request", f"{field}.content: required", f"{field}.content")
    if given.role == "tool" and given.tool_call_id is None:
        raise ApiError("invalid_request", f"{field}.tool_call_id: required", f"{field}.tool_call_id")
    return Message(
        role="system" if given.role == "developer" else given.role,
        content=text_of(given.content or "", f"{field}.content"),
        name=given.name,
        tool_calls=[past_call(call, f"{field}.tool_calls") for call in given.tool_calls] if given.tool_calls else None,
        tool_call_id=given.tool_call_id,
        reasoning_content=given.reasoning_content or given.reasoning,
    )


def text_of(content: str | list[Part], field: str) -> str:
    if isinstance(content, str):
        return content
    texts = []
    for index, part in enumerate(content):
        if part.type not in ("text", "input_text", "output_text", "refusal"):
            cause = f"{field}[{index}] has the type {quoted(part.type)}, and this service takes only text"
            raise ApiError("unsupported_parameter", cause, f"{field}[{index}]")
        if (text := part.refusal if part.type == "refusal" else part.text) is None:
            raise ApiError("invalid_request", f"{field}[{index}] has no text", f"{field}[{index}]")
        texts.append(text)
    return "\n".join(texts)


def past_call(call: ToolCall, field: str) -> ToolCall:
    """Engines decode the arguments before they render them, so an escape there could hide a control token."""
    arguments = read_any(call.function.arguments or "{}", f"{field}.arguments")
    if not isinstance(arguments, dict):
        raise ApiError("invalid_request", f"{field}.arguments must hold a JSON object", f"{field}.arguments")
    return ToolCall(call.id, Function(call.function.name, msgspec.json.encode(arguments).decode()))


def chat_functions(given: list[ChatTool] | None) -> list[FunctionSpec]:
    functions = []
    for index, tool in enumerate(given or ()):
        refuse_hosted(tool.type, index)
        if tool.function is None:
            raise ApiError("invalid_request", f"tools[{index}].function: required", f"tools[{index}].function")
        functions.append(tool.function)
    return functions


def refuse_hosted(kind: str, index: int) -> None:
    if kind != "function":
        cause = f"tools[{index}] has the type {quoted(kind)}, and only function tools are supported"
        raise ApiError("unsupported_parameter", cause, f"tools[{index}].type")


def tools(functions: list[FunctionSpec], choice: ToolChoice, parallel: bool | None) -> Tools | None:
    if len(functions) > _MAX_TOOLS:
        raise ApiError("invalid_request", f"tools: {len(functions)} is more than the limit of {_MAX_TOOLS}", "tools")
    offered: dict[str, ToolSpec] = {}
    for function in functions:
        if function.name in offered:
            raise ApiError("invalid_request", f"two tools are named {quoted(function.name)}", "tools")
        read_any(function.parameters, "tools")
        parameters = None if function.parameters == NULL else bytes(function.parameters).decode()
        offered[function.name] = ToolSpec(function.name, function.description, parameters)
    if isinstance(choice, NamedChoice):
        name = choice.function.name if choice.function else choice.name or ""
        if name not in offered:
            raise ApiError("invalid_request", f"tool_choice names {quoted(name)}, which is not in tools", "tool_choice")
        return Tools([offered[name]], required=True, parallel=False)
    if choice == "required" and not offered:
        raise ApiError("invalid_request", "tool_choice is required, but there are no tools", "tool_choice")
    if choice == "none" or not offered:
        return None
    return Tools(list(offered.values()), required=choice == "required", parallel=parallel is not False)
