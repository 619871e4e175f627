"""A schema with the logic taken out: flat demands on one value, which can be met with one another.

A subschema is a list of shapes, any one of which will do. What a shape demands of a property or an item stays a list of
terms, unexpanded, so that a recursive schema is finite.
"""

import operator
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import zip_longest
from typing import Any, NamedTuple, TypeAlias

from textgen_runtime.constraints.schema.document import NEVER, Node
from textgen_runtime.constraints.schema.strict_json import Json, identity
from textgen_runtime.constraints.schema.validator import string_validator

# "fraction" is a number that is not an integer, so that no two types overlap.
TYPES = ("object", "array", "string", "integer", "fraction", "boolean", "null")
ALL_TYPES = frozenset(TYPES)
NUMBERS = frozenset({"integer", "fraction"})

Number: TypeAlias = int | Decimal


class Term(NamedTuple):
    node: Node
    holds: bool = True


Terms: TypeAlias = tuple[Term, ...]  # all of them; none means any value
FORBIDDEN: Terms = (Term(NEVER),)


class Bound(NamedTuple):
    value: Number
    exclusive: bool


class Count(NamedTuple):
    least: int = 0
    most: int | None = None

    def __and__(self, other: "Count") -> "Count":
        mosts = [most for most in (self.most, other.most) if most is not None]
        return Count(max(self.least, other.least), min(mosts, default=None))

    def allows(self, count: int) -> bool:
        return self.least <= count and (self.most is None or count <= self.most)

    def less(self, taken: int) -> "Count":
        return Count(max(self.least - taken, 0), None if self.most is None else self.most - taken)

    def within(self, limit: int) -> "Count":
        """What is left of it for a grammar that counts no further than `limit`."""
        return Count(min(self.least, limit), self.most if self.most is not None and self.most <= limit else None)


@dataclass(frozen=True, slots=True)
class Members:
    """What one subschema demands of members. `additionalProperties` sees only its siblings, so two never merge."""

    named: Mapping[str, Terms] = field(default_factory=dict)
    patterns: Mapping[str, Terms] = field(default_factory=dict)
    others: Terms | None = None  # None where the schema does not say
    declares: bool = False  # the author lists the object's keys here, as opposed to testing one

    def of(self, key: str) -> Terms:
        found = [
            terms for pattern, terms in self.patterns.items() if string_validator("pattern", pattern).is_valid(key)
        ]
        if key in self.named:
            found.append(self.named[key])
        return join(*found) if found else self.others or ()


@dataclass(frozen=True, slots=True)
class Items:
    first: tuple[Terms, ...] = ()
    rest: Terms | None = None  # None where the schema does not say

    def at(self, index: int) -> Terms:
        return self.first[index] if index < len(self.first) else self.rest or ()

    def __and__(self, other: "Items") -> "Items":
        first = tuple(join(self.at(i), other.at(i)) for i, _ in enumerate(zip_longest(self.first, other.first)))
        return Items(first, None if self.rest is other.rest is None else join(self.rest or (), other.rest or ()))


@dataclass(frozen=True, slots=True)
class Shape:
    types: frozenset[str] = ALL_TYPES
    typed: bool = False  # the author wrote `type`
    implied: frozenset[str] = frozenset()  # the types that the author's other keywords speak of
    vague: bool = False  # stands for a negation that a shape cannot express, and so admits too much
    values: Mapping[Hashable, Json] | None = None
    excluded: frozenset[Hashable] = frozenset()

    low: Bound | None = None
    high: Bound | None = None
    steps: tuple[Number, ...] = ()

    length: Count = Count()  # noqa: RUF009 (a tuple)
    patterns: tuple[str, ...] = ()
    formats: tuple[str, ...] = ()

    item_count: Count = Count()  # noqa: RUF009
    items: Items = field(default_factory=Items)
    contains: tuple[tuple[Terms, int], ...] = ()
    unique: bool = False

    member_count: Count = Count()  # noqa: RUF009
    members: tuple[Members, ...] = ()
    required: tuple[str, ...] = ()
    keys: Terms = ()

    def __and__(self, other: "Shape") -> "Shape":
        if self is ANY:
            return other
        changes = {}
        for name, meet in _MEET.items():
            ours, theirs, unset = getattr(self, name), getattr(other, name), getattr(ANY, name)
            if theirs != unset:
                changes[name] = theirs if ours == unset else meet(ours, theirs)
        return replace(self, **changes)

    def member(self, key: str) -> Terms:
        return join(*(members.of(key) for members in self.members))

    def declared(self) -> list[str]:
        """The keys that the schema names, in its order."""
        named = [key for members in self.members if members.declares for key in members.named]
        return list(dict.fromkeys([*named, *self.required]))

    def possible_types(self) -> frozenset[str]:
        """Its types, less those whose bounds contradict each other."""
        low, high = self.low, self.high
        is_open = low and high and (low.exclusive or high.exclusive)
        contradictions = {
            NUMBERS: low and high and (low.value > high.value or (low.value == high.value and is_open)),
            frozenset({"string"}): not self.length.allows(self.length.least),
            frozenset({"array"}): not self.item_count.allows(self.item_count.least),
            frozenset({"object"}): not self.member_count.allows(max(self.member_count.least, len(self.required))),
        }
        return self.types.difference(*(types for types, found in contradictions.items() if found))

    def admits(self, value: Json) -> bool:
        """False only if the value surely fails. It does not look inside an array or an object."""
        if type_of(value) not in self.types or identity(value) in self.excluded:
            return False
        if self.values is not None and identity(value) not in self.values:
            return False
        match value:
            case bool() | None:
                return True
            case int() | Decimal():
                above = not self.low or value > self.low.value or (value, False) == self.low
                return above and (not self.high or value < self.high.value or (value, False) == self.high)
            case str():
                checks = [string_validator("pattern", pattern) for pattern in self.patterns]
                checks += [string_validator("format", name) for name in self.formats]
                return self.length.allows(len(value)) and all(check.is_valid(value) for check in checks)
            case list():
                return self.item_count.allows(len(value))
            case dict():
                return self.member_count.allows(len(value)) and all(key in value for key in self.required)


ANY = Shape()


def join(*parts: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(each for part in parts for each in part))


def type_of(value: Json) -> str:
    if isinstance(value, Decimal):
        return "integer" if value == value.to_integral_value() else "fraction"
    return {dict: "object", list: "array", str: "string", int: "integer", bool: "boolean"}.get(type(value), "null")


_MEET: dict[str, Callable[[Any, Any], Any]] = {
    **dict.fromkeys(("types", "length", "item_count", "member_count", "items"), operator.and_),
    **dict.fromkeys(("typed", "implied", "vague", "excluded", "unique"), operator.or_),
    **dict.fromkeys(("steps", "patterns", "formats", "contains", "required", "keys"), join),
    "members": lambda ours, theirs: tuple({id(each): each for each in ours + theirs}.values()),
    "values": lambda ours, theirs: {key: value for key, value in ours.items() if key in theirs},
    "low": max,
    "high": lambda *bounds: min(bounds, key=lambda bound: (bound.value, not bound.exclusive)),
}
