"""From a constraint's text to the object that lowers and checks it.

Everything here blocks, for as long as the caller's text makes it. The front goes through service.py instead.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module

from textgen_runtime.constraints.types import Constraint, Kind, Parsed

# Named, not imported: the front imports this module to address jobs, and should not carry the parsers' libraries.
_PARSERS = {
    Kind.CHOICE: ("choice", "parse"),
    Kind.REGEX: ("regex", "parse"),
    Kind.GRAMMAR: ("grammar", "parse"),
    Kind.SCHEMA: ("schema", "parse"),
    Kind.ARGUMENTS: ("schema.calls", "parse_arguments"),
    Kind.CALLS: ("schema.calls", "parse_calls"),
}


def parse(constraint: Constraint) -> Parsed:
    """Raises ConstraintError if the constraint cannot be used."""
    return parser(constraint.kind)(constraint.text)


@cache
def parser(kind: Kind) -> Callable[[str], Parsed]:
    module, name = _PARSERS[kind]
    function: Callable[[str], Parsed] = getattr(import_module(f"{__package__}.{module}"), name)
    return function
