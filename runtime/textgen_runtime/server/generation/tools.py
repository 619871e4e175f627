"""A request's tools with schemas that can be used. One loose tool from an MCP server must not refuse a conversation."""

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
_MAX_TRIALS = 128  # each is a job for the pool of constraint workers


class Usable(NamedTuple):
    shown: list[ToolSpec]
    """What the model is told. Engines and templates refuse a malformed schema too."""
    checked: Tools
    """What its calls are held to."""


async def usable(tools: Tools, constraints: Constraints, record: Record) -> Usable:
    """Raises ConstraintError for a tool that is strict or must be called, unless all of its schema can be read."""
    shown, checked, loosened = [], [], []
    salvage = _Salvage(constraints)
    for given in tools.offered:
        tool = structs.replace(given, parameters=given.parameters and loose.without_nulls(given.parameters))
        problem = await _problem(tool.parameters, constraints)
        if problem and (tool.strict or tools.required):
            raise ConstraintError(f"in the parameters of the tool {quoted(tool.name)}: {problem}")
        readable = tool
        if problem and tool.parameters:
            tool = structs.replace(tool, parameters=(well_formed := loose.well_formed(tool.parameters)))
            readable = structs.replace(tool, parameters=await salvage.readable_part(well_formed))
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


class _Salvage:
    """Finds the parts of one request's schemas that can be used, by trying each alone."""

    def __init__(self, constraints: Constraints) -> None:
        self._constraints = constraints
        self._trials = _MAX_TRIALS

    async def readable_part(self, schema: str) -> str:
        if await self._works(schema):
            return schema
        unusable = {each for each, alone in loose.patterns(schema).items() if not await self._works_alone(alone)}
        if await self._works(schema := loose.without_patterns(schema, unusable)):
            return schema
        names = loose.property_names(schema)[: self._trials]
        usable = {name for name in names if await self._works_alone(loose.only_properties(schema, [name]))}
        schema = loose.only_properties(schema, usable)
        return schema if await self._works(schema) else loose.ANY_OBJECT

    async def _works_alone(self, part: str) -> bool:
        if not self._trials:
            return False
        self._trials -= 1
        return await self._works(part)

    async def _works(self, schema: str) -> bool:
        return await _problem(schema, self._constraints) is None


async def _problem(parameters: str | None, constraints: Constraints) -> str | None:
    try:
        await constraints.lower(arguments_constraint(Tool("", parameters)))
    except Busy:
        raise
    except ConstraintError as error:
        return str(error)
    return None
