"""The tools of a response, as plain functions, which are all that chat templates know.

The model sees a tool in a namespace as `namespace__name`, and a custom tool as a function of one string.
"""

from collections.abc import Iterator

from msgspec import Raw, Struct

from textgen_runtime.server.request import ToolSpec
from textgen_runtime.server.routes import tools
from textgen_runtime.server.routes.refusals import required, unsupported
from textgen_runtime.server.routes.tools import ToolName, ToolReference

_CUSTOM_PARAMETERS = Raw(
    b'{"type":"object","properties":{"input":{"type":"string"}},"required":["input"],"additionalProperties":false}'
)


class CustomArguments(Struct):
    input: str


class CustomFormat(Struct):
    type: str


class Member(tools.Parameters, omit_defaults=True):
    type: str
    name: ToolName | None = None
    description: str | None = None
    strict: bool | None = None
    format: CustomFormat | None = None
    allowed_callers: list[str] | None = None


class ResponsesTool(Member, omit_defaults=True):
    tools: list[Member] | None = None
    external_web_access: bool | None = None


class Address(Struct, frozen=True):
    """A tool as the caller knows it."""

    name: str
    namespace: str | None = None
    is_custom: bool = False

    @property
    def flat(self) -> str:
        return f"{self.namespace}__{self.name}" if self.namespace else self.name


class Toolbox:
    def __init__(self) -> None:
        self._declared: dict[str, ToolSpec] = {}
        self.addresses: dict[str, Address] = {}
        """By the name that the model sees."""
        self.left_out_search = False

    @property
    def declared(self) -> list[ToolSpec]:
        return list(self._declared.values())

    def add(self, given: list[ResponsesTool], field: str) -> None:
        """They replace earlier tools of the same name."""
        self._declared.update(tools.by_name(self._functions(given, field)))

    def names(self, reference: ToolReference) -> list[str]:
        """The flat names that a tool_choice means. It may leave out a namespace, or name a whole one."""
        if reference.type == "namespace":
            found = [flat for flat, each in self.addresses.items() if each.namespace == reference.named]
            return found or [reference.named]
        address = Address(
            reference.named if reference.type == "custom" else tools.function_name(reference), reference.namespace
        )
        if address.namespace or address.flat in self.addresses:
            return [address.flat]
        return [flat for flat, each in self.addresses.items() if each.name == address.name] or [address.flat]

    def _functions(self, given: list[ResponsesTool], field: str) -> Iterator[ToolSpec]:
        for index, tool in enumerate(given):
            if tool.type == "namespace":
                yield from self._members(tool, f"{field}[{index}]")
            elif tool.type == "web_search" and tool.external_web_access is False:
                # Codex offers this unasked. It searches only the pages that the provider keeps, and we keep none.
                self.left_out_search = True
            else:
                yield self._function(tool, f"{field}[{index}]")

    def _members(self, tool: ResponsesTool, field: str) -> Iterator[ToolSpec]:
        name = required(tool.name, f"{field}.name")
        for index, member in enumerate(required(tool.tools, f"{field}.tools")):
            preface = f"About the tools of {name}: {tool.description}" if tool.description and not index else None
            yield self._function(member, f"{field}.tools[{index}]", name, preface)

    def _function(self, tool: Member, field: str, namespace: str | None = None, preface: str | None = None) -> ToolSpec:
        is_custom = tool.type == "custom"
        if not is_custom:
            tools.require_function(tool.type, field)
        elif tool.format and tool.format.type != "text":
            raise unsupported(f"{field}.format", "leave it out, and describe the input in words", tool.format.type)
        tools.require_direct(tool.allowed_callers, field)
        address = Address(required(tool.name, f"{field}.name"), namespace, is_custom)
        description = "\n\n".join(filter(None, (preface, tool.description)))
        self.addresses[address.flat] = address
        schema = _CUSTOM_PARAMETERS if is_custom else tool.schema(field)
        return tools.spec(address.flat, description, schema, tool.strict)
