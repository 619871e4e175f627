"""A request's tools with schemas that can be used. One loose tool from an MCP server must not refuse a conversation."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import structs

from textgen_runtime.constraints import loose
from textgen_runtime.constraints.service import Constraints
from textgen_runtime.constraints.tools import Tool, arguments_constraint
from textgen_runtime.constraints.types import Busy, Constraint, ConstraintError, Lowered
from textgen_runtime.http.errors import quoted
from textgen_runtime.server.record import Record
from textgen_runtime.server.request import Tools, ToolSpec

_NAMED_IN_A_NOTICE = 8


class Usable(NamedTuple):
    shown: list[ToolSpec]
    """What the model is told. Engines and templates refuse a malformed schema too."""
    checked: Tools
    """What its calls are held to."""


async def usable(tools: Tools, constraints: Constraints, record: Record) -> Usable:
    """Raises ConstraintError for a tool that is strict or must be called, unless all of its schema can be read."""
    shown, checked, loosened = [], [], []
    for given in tools.offered:
        tool = structs.replace(given, parameters=given.parameters and loose.without_nulls(given.parameters))
        problem = await _problem(tool, constraints)
        if problem and (tool.strict or tools.required):
            raise ConstraintError(f"in the parameters of the tool {quoted(tool.name)}: {problem}")
        readable = tool
        if problem and tool.parameters:
            tool = structs.replace(tool, parameters=(well_formed := loose.well_formed(tool.parameters)))
            for schema in _ever_looser(well_formed):
                readable = structs.replace(tool, parameters=schema)
                if not await _problem(readable, constraints):
                    break
            loosened.append(ascii(tool.name[:80]))
        shown.append(tool)
        checked.append(readable)
    if loosened:
        others = len(loosened) - _NAMED_IN_A_NOTICE
        names = ", ".join(loosened[:_NAMED_IN_A_NOTICE]) + (f" and {others} more" if others > 0 else "")
        record.notify(f"the parameters of {names} are checked only as far as they can be read: strict says why")
    return Usable(shown, structs.replace(tools, offered=checked))


async def guide(constraint: Constraint, constraints: Constraints) -> Lowered | None:
    """Returns None for tools that are too much for one grammar. Their calls are checked all the same."""
    try:
        return await constraints.lower(constraint)
    except Busy:
        raise
    except ConstraintError:
        return None


def _ever_looser(schema: str) -> Iterator[str]:
    yield schema
    yield loose.without_patterns(schema)
    yield loose.ANY_OBJECT


async def _problem(tool: ToolSpec, constraints: Constraints) -> str | None:
    try:
        await constraints.lower(arguments_constraint(Tool(tool.name, tool.parameters)))
    except Busy:
        raise
    except ConstraintError as error:
        return str(error)
    return None
