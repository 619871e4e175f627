"""Which of a request's tools the model may call, and how OpenAI's APIs spell that."""

from collections.abc import Callable, Iterable
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from textgen_runtime.http.errors import ApiError, quoted
from textgen_runtime.server.request import Tools, ToolSpec
from textgen_runtime.server.routes.body import NULL, OPTIONAL, read_any
from textgen_runtime.server.routes.refusals import required, unsupported

_MAX_TOOLS = 512
HOSTS_NO_TOOLS = "this service runs no tools, so leave it out or declare a function that you run yourself"

ToolName = Annotated[str, Meta(pattern=r"^[^\s\"\\]+$", max_length=256)]
Mode = Literal["none", "auto", "required"]


class Parameters(Struct, kw_only=True, omit_defaults=True):
    """A function's schema. Were one under Anthropic's or MCP's name ignored, the function would take no arguments."""

    parameters: Raw = OPTIONAL
    input_schema: dict[str, Raw] | None = None
    mcp_schema: dict[str, Raw] | None = msgspec.field(default=None, name="inputSchema")

    def schema(self, field: str) -> Raw:
        if self.parameters == NULL and (self.input_schema or self.mcp_schema):
            name = "input_schema" if self.input_schema else "inputSchema"
            raise unsupported(f"{field}.{name}", "it is spelled parameters")
        return self.parameters


class FunctionSpec(Parameters):
    name: ToolName
    description: str | None = None
    strict: bool | None = None


class ChatTool(Struct):
    type: str = "function"
    function: FunctionSpec | None = None


class Named(Struct):
    name: str


class ToolReference(Struct):
    type: str = "function"
    function: Named | None = None  # chat's place for the name
    name: str | None = None  # the Responses API's
    namespace: str | None = None

    @property
    def named(self) -> str:
        return self.function.name if self.function else self.name or ""


class AllowedTools(Struct):
    mode: Literal["auto", "required"]
    tools: list[ToolReference]


class ChosenTools(ToolReference):
    """One tool, or with the type `allowed_tools` several."""

    allowed_tools: AllowedTools | None = None  # chat's place for the next two
    mode: Literal["auto", "required"] | None = None
    tools: list[ToolReference] | None = None

    def allowed(self) -> AllowedTools:
        return self.allowed_tools or AllowedTools(
            required(self.mode, "tool_choice.mode"), required(self.tools, "tool_choice.tools")
        )


ToolChoice = Mode | ChosenTools | None


def spec(name: str, description: str | None, schema: Raw, strict: bool | None) -> ToolSpec:
    read_any(schema, "tools")
    return ToolSpec(name, description, None if schema == NULL else bytes(schema).decode(), bool(strict))


def by_name(declared: Iterable[ToolSpec]) -> dict[str, ToolSpec]:
    found: dict[str, ToolSpec] = {}
    for count, tool in enumerate(declared, 1):
        if found.setdefault(tool.name, tool) != tool:
            raise ApiError("invalid_request", f"two different tools are named {quoted(tool.name)}", "tools")
        if count > _MAX_TOOLS:
            raise ApiError("invalid_request", f"tools: there are more than the limit of {_MAX_TOOLS}", "tools")
    return found


def offer(
    declared: Iterable[ToolSpec], mode: Mode, *, parallel: bool, only: Iterable[str] | None = None
) -> Tools | None:
    """The tools that the model may call, of those that `only` names. None if there is none."""
    known = by_name(declared)
    allowed = set(known if only is None else only)
    if missing := allowed - known.keys():
        cause = f"tool_choice names {quoted(min(missing))}, which is not in tools"
        raise ApiError("invalid_request", cause, "tool_choice")
    if mode == "required" and not allowed:
        raise ApiError("invalid_request", "tool_choice requires a call, but there are no tools", "tool_choice")
    if mode == "none" or not allowed:
        return None
    return Tools([tool for name, tool in known.items() if name in allowed], mode == "required", parallel)


def chosen(
    declared: Iterable[ToolSpec], choice: ToolChoice, parallel: bool | None, names: Callable[[ToolReference], list[str]]
) -> Tools | None:
    """`names` gives the declared tools that a reference stands for."""
    if not isinstance(choice, ChosenTools):
        return offer(declared, choice or "auto", parallel=parallel is not False)
    if choice.type != "allowed_tools":
        if len(meant := names(choice)) > 1:
            cause = f"tool_choice stands for {len(meant)} tools: name one function, with its namespace"
            raise ApiError("invalid_request", cause, "tool_choice")
        return offer(declared, "required", parallel=False, only=meant)
    allowed = choice.allowed()
    if len(allowed.tools) > _MAX_TOOLS:
        raise ApiError("invalid_request", f"tool_choice allows more than {_MAX_TOOLS} tools", "tool_choice")
    only = (name for each in allowed.tools for name in names(each))
    return offer(declared, allowed.mode, parallel=parallel is not False, only=only)


def in_chat(given: list[ChatTool] | None, choice: ToolChoice, parallel: bool | None) -> Tools | None:
    if given is None and choice is None:
        return None
    declared = (_chat_function(tool, f"tools[{index}]") for index, tool in enumerate(given or ()))
    return chosen(declared, choice, parallel, lambda reference: [function_name(reference)])


def _chat_function(tool: ChatTool, field: str) -> ToolSpec:
    require_function(tool.type, field)
    function = required(tool.function, f"{field}.function")
    return spec(function.name, function.description, function.schema(f"{field}.function"), function.strict)


def function_name(reference: ToolReference) -> str:
    if reference.type != "function":
        raise unsupported("tool_choice", "name a function, or send auto, required or none", reference.type)
    return reference.named


def require_direct(allowed_callers: list[str] | None, field: str) -> None:
    """The other callers are programs that the provider would run for the model."""
    if allowed_callers is not None and "direct" not in allowed_callers:
        raise unsupported(f"{field}.allowed_callers", 'only the model calls tools here, so send ["direct"]')


def require_function(kind: str, field: str) -> None:
    if kind != "function":
        remedy = "declare a function with one string parameter" if kind == "custom" else HOSTS_NO_TOOLS
        raise unsupported(f"{field}.type", remedy, kind)
