"""What runs in the pool's workers. As a program, this is their fork server."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from textgen_runtime.constraints.parse import parse, parser
from textgen_runtime.constraints.types import Constraint, Cut, Kind, Lowered, Parsed
from textgen_runtime.lru import Lru

if TYPE_CHECKING:
    from textgen_runtime.constraints.schema import JsonConstraint, Schema

# In characters of source, which stand in for memory: a parsed constraint is some tens of times larger.
_parsed: Lru[Constraint, Parsed] = Lru(capacity=512 << 10)
_ENTRY_CHARACTERS = 2 << 10  # what even the smallest counts as


def lower(constraint: Constraint) -> Lowered:
    return _parse(constraint).lower()


def check(constraint: Constraint, answer: str) -> str | None:
    return _parse(constraint).check(answer)


def needs_space(constraint: Constraint, beginning: str) -> bool | None:
    return _parse(constraint).needs_space(beginning)


def cuts(constraint: Constraint, text: str, since: int) -> list[Cut]:
    return cast("JsonConstraint", _parse(constraint)).cuts(text, since)


def grammar_after(constraint: Constraint, text: str) -> Lowered:
    return cast("JsonConstraint", _parse(constraint)).grammar_after(text)


def grammar_for_retry(constraint: Constraint, failures: Sequence[str]) -> Lowered | None:
    return cast("Schema", _parse(constraint)).grammar_for_retry(failures)


def _parse(constraint: Constraint) -> Parsed:
    parsed = _parsed.get(constraint)
    if parsed is None:
        parsed = parse(constraint)
        _parsed.add(constraint, parsed, len(constraint.text) + _ENTRY_CHARACTERS)
    return parsed


if __name__ == "__main__":
    from textgen_runtime.constraints.pool.child import serve

    serve(preload=lambda: [parser(kind) for kind in Kind])
