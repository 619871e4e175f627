"""The values that this package takes and returns. Standard library only, because the operator imports them too."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol


class Kind(StrEnum):
    CHOICE = "choice"
    REGEX = "regex"
    SCHEMA = "schema"
    GRAMMAR = "grammar"
    ARGUMENTS = "arguments"  # this and the next are built by tools.py
    CALLS = "calls"


@dataclass(frozen=True, slots=True)
class Constraint:
    """What a caller asked for, unparsed. A choice list is a JSON array; a schema is JSON with its key order kept."""

    kind: Kind
    text: str


@dataclass(frozen=True, slots=True)
class Lowered:
    """A constraint as a GBNF grammar, which an engine can decode under."""

    text: str


class Parsed(Protocol):
    """A constraint that has been read and found usable."""

    def lower(self) -> Lowered:
        """The form to decode under. It may be looser or tighter than the original: `check` has the last word."""

    def check(self, answer: str) -> str | None:
        """None if the answer satisfies the original, else a short message that names what failed."""


class ConstraintError(ValueError):
    """A constraint that cannot be used. The message is for the caller who sent it."""


class Busy(ConstraintError):
    """There was no processor time to prepare a constraint or check an answer, so the caller should try again."""
