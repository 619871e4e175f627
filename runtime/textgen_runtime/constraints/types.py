"""The values that cross this room's door. Standard library only, because the operator imports them too."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal


class Kind(StrEnum):
    CHOICE = "choice"
    REGEX = "regex"
    SCHEMA = "schema"
    GRAMMAR = "grammar"


@dataclass(frozen=True, slots=True)
class Constraint:
    """What a caller asked for, unparsed. A choice list is a JSON array; a schema is JSON with its key order kept."""

    kind: Kind
    text: str


@dataclass(frozen=True, slots=True)
class Capabilities:
    """What an engine's grammar back end enforces correctly."""


XGRAMMAR = Capabilities()


@dataclass(frozen=True, slots=True)
class Lowered:
    """A constraint in a form that an engine can decode under."""

    form: Literal["json_schema", "gbnf"]
    text: str


class ConstraintError(ValueError):
    """A constraint that cannot be used. The message is for the caller who sent it."""
