"""The values that this package takes and returns."""

from enum import IntEnum, StrEnum
from typing import NamedTuple, Protocol

from msgspec import Struct, structs

MAX_DESCRIPTION = 8000
"""In characters, which is some 2,000 tokens."""

UNSPACED_SCRIPTS = "\u2e80"
"""From this character on, as in Chinese, a word may end anywhere."""


class Kind(StrEnum):
    CHOICE = "choice"
    REGEX = "regex"
    SCHEMA = "schema"
    GRAMMAR = "grammar"
    ARGUMENTS = "arguments"  # this and the next are built by tools.py
    CALLS = "calls"


class Constraint(Struct, frozen=True):
    """What a caller asked for, unparsed. A choice list is a JSON array; a schema is JSON with its key order kept."""

    kind: Kind
    text: str


class Description(Struct, frozen=True):
    """The choices, or the schema, as a model is shown them."""

    text: str
    terms: tuple[str, ...]
    """A prompt that holds all of these has no need of the description."""
    is_json: bool = False


class Lowered(Struct, frozen=True):
    """A constraint as a GBNF grammar, which an engine can decode under."""

    text: str
    may_begin_with_space: bool = False
    description: Description | None = None
    """None for a regex or a grammar, and for what is too long to show."""
    choices: frozenset[str] = frozenset()
    """Those of a short choice list. An answer that is among them needs no other check."""

    def after_optional_space(self) -> "Lowered":
        root, _, rules = self.text.partition("\n")
        start = root.removeprefix("root ::= ")
        return structs.replace(self, text=f'root ::= {start} | " " {start}\n{rules}')


class Loss(IntEnum):
    """What cutting a JSON answer at some position costs, from the least harm to the most."""

    LATER_VALUES = 0
    """Whole values, or the last words of a text."""
    ALL_ITEMS = 1
    ALL_MEMBERS = 2
    PART_OF_A_WORD = 3


class Cut(NamedTuple):
    """A position at which an unfinished JSON answer can be turned toward its end."""

    at: int
    loss: Loss
    punctuation: str
    """What comes next, with any key, up to the answer's end or to a value that the model must write."""
    outline: str
    """The shortest whole ending, without the characters that the model chooses. It is for measuring only."""
    characters: int
    """How many such characters that ending has."""
    values: int
    """About how many values the model must still write. With none, `punctuation` ends the answer."""


class Parsed(Protocol):
    """A constraint that has been read and found usable."""

    def lower(self) -> Lowered:
        """The form to decode under. It may be looser or tighter than the original: `check` has the last word."""

    def check(self, answer: str) -> str | None:
        """None if the answer satisfies the original, else a short message that names what failed."""

    def needs_space(self, beginning: str) -> bool | None:
        """Whether an answer that begins so needs the space that the model wrote before it. None: too early to say."""


class ConstraintError(ValueError):
    """A constraint that cannot be used. The message is for the caller who sent it."""


class Busy(ConstraintError):
    """There was no processor time to prepare a constraint or check an answer, so the caller should try again."""
