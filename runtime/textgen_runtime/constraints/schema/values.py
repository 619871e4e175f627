"""Grammars for the values that satisfy a schema.

A wide grammar leaves out no valid value, though it spells each in only some ways: on one line, with keys in the
schema's order. A narrow one also leaves out what the author is unlikely to want and a small model gets lost in, such
as undeclared keys.
"""

import json
from collections.abc import Collection, Iterator

from textgen_runtime.constraints.language.expression import EMPTY, NOTHING, Expr, Text, alt, repeat, seq
from textgen_runtime.constraints.schema.document import Document
from textgen_runtime.constraints.schema.formats import FORMATS
from textgen_runtime.constraints.schema.keywords import STRING
from textgen_runtime.constraints.schema.logic import Logic
from textgen_runtime.constraints.schema.numbers import number
from textgen_runtime.constraints.schema.rules import GrammarBuilder
from textgen_runtime.constraints.schema.shape import (
    ALL_TYPES,
    ANY,
    FORBIDDEN,
    NUMBERS,
    Count,
    Members,
    Shape,
    Term,
    Terms,
    join,
    type_of,
)
from textgen_runtime.constraints.schema.strict_json import Json
from textgen_runtime.constraints.schema.strings import Strings

# The space is the model's choice, as its tokens come both ways. More whitespace only spends the caller's tokens.
COMMA = alt(Text(", "), Text(","))
COLON = alt(Text(": "), Text(":"))

_MAX_RULES = 50_000  # allOf over recursive schemas can make exponentially many; past this, a value is any JSON
_MAX_COUNTED_ITEMS = 2048
_MAX_COUNTED_MEMBERS = 16
_MAX_DISTINCT = 7  # an array of distinct values from an enum takes a rule for each subset


class Values:
    def __init__(
        self, rules: GrammarBuilder, document: Document, *, narrow: bool, reserved: Collection[str] = ()
    ) -> None:
        """An object that names one of the `reserved` keys has it only in its own place, and never as an added one."""
        self._reserved = reserved
        self._rules = rules
        self._root = (Term(document.root),)
        self._narrow = narrow
        self._logic = Logic(document, narrow=narrow)
        self._budget = len(rules) + _MAX_RULES
        self._comma, self._colon = rules.share(COMMA), rules.share(COLON)
        self.strings = Strings(rules, narrow=narrow)

    def root(self, types: frozenset[str]) -> Expr:
        return alt(*(self._shape(shape & Shape(types)) for shape in self._logic.shapes(self._root)))

    def _value(self, terms: Terms) -> Expr:
        if len(self._rules) > self._budget:
            terms = ()
        return self._rules.rule((self._narrow, terms), lambda: alt(*map(self._shape, self._logic.shapes(terms))))

    def _shape(self, shape: Shape) -> Expr:
        if shape.values is not None:
            whole = "fraction" not in shape.types
            return alt(*(self._literal(value, whole=whole) for value in shape.values.values() if shape.admits(value)))
        types = shape.types
        if self._narrow and not shape.typed:  # whoever writes `properties` and no `type` wants an object
            formatted = any(name in FORMATS for name in shape.formats)
            types = types & (shape.implied or (STRING if formatted else ALL_TYPES)) or types
        return alt(
            self._object(shape) if "object" in types else NOTHING,
            self._array(shape) if "array" in types else NOTHING,
            self.strings.string(shape) if "string" in types else NOTHING,
            number(self._rules, shape, narrow=self._narrow) if types & NUMBERS else NOTHING,
            *(self._literal(value) for value in (True, False, None) if type_of(value) in types and shape.admits(value)),
        )

    def _literal(self, value: Json, *, whole: bool = False) -> Expr:
        def listed(parts: Iterator[Expr]) -> list[Expr]:
            return [each for part in parts for each in (self._comma, part)][1:]

        match value:
            case dict():
                members = (seq(self._literal(key), self._colon, self._literal(each)) for key, each in value.items())
                return seq(Text("{"), *listed(members), Text("}"))
            case list():
                return seq(Text("["), *listed(map(self._literal, value)), Text("]"))
            case str() | bool() | None:
                return Text(json.dumps(value, ensure_ascii=False))
            case _:  # draft 4 does not take 1.0 for an integer
                return Text(str(int(value) if whole and -(10**40) < value < 10**40 else value))

    def _array(self, shape: Shape) -> Expr:
        first = [*shape.items.first]
        rest = shape.items.rest or ()
        count = shape.item_count.within(_MAX_COUNTED_ITEMS)
        if self._narrow:
            for wanted, times in shape.contains:  # they go where the list has room for them
                first += [join(rest, wanted)] * min(times, _MAX_COUNTED_MEMBERS)
                count &= Count(least=len(first) if times else 0)
            if shape.items.first and shape.items.rest is None:  # a tuple is closed, as an object is
                count &= Count(most=max(len(first), count.least))
            if shape.unique and not first and (choices := self._choices(rest)):
                if len(choices) <= _MAX_DISTINCT:
                    return seq(Text("["), self._distinct(choices, count, EMPTY))
                count &= Count(most=len(choices))
        if not count.allows(count.least):
            return NOTHING
        tail = self._more(self._value(rest), count, len(first), "]")
        for index in reversed(range(len(first))):
            item = seq(self._comma if index else EMPTY, self._value(first[index]), tail)
            tail = self._rules.share(alt(item, Text("]") if count.allows(index) else NOTHING))
        return seq(Text("["), tail)

    def _choices(self, terms: Terms) -> tuple[Expr, ...]:
        """The values that satisfy the terms, if they are listed."""
        shapes = self._logic.shapes(terms)
        if any(shape.values is None for shape in shapes):
            return ()
        found = {key: each for shape in shapes for key, each in (shape.values or {}).items() if shape.admits(each)}
        return tuple(map(self._literal, found.values()))

    def _distinct(self, unused: tuple[Expr, ...], count: Count, before: Expr) -> Expr:
        def write() -> Expr:
            after = count.less(1)
            more = (
                seq(
                    before, choice, self._distinct(tuple(each for each in unused if each != choice), after, self._comma)
                )
                for choice in unused
                if count.most != 0
            )
            return alt(*more, NOTHING if count.least else Text("]"))

        return self._rules.rule(("distinct", unused, count, before), write)

    def _object(self, shape: Shape) -> Expr:
        keys = [key for key in shape.declared() if key in shape.required or self._may_have(shape, key)]
        if not all(self._may_have(shape, key) for key in shape.required):
            return NOTHING
        members = [seq(self._literal(key), self._colon, self._value(shape.member(key))) for key in keys]
        required = set(shape.required)
        additional = self._additional_member(shape, needed=shape.member_count.least > len(keys))
        count = shape.member_count.within(_MAX_COUNTED_MEMBERS)
        enough = max(count.least, count.most or 0, 1)  # no need to count further
        last_required = max((index for index, key in enumerate(keys) if key in required), default=-1)
        # The branches of an `anyOf` often end in the same members, and then share the rules for those.
        tails = [self._rules.name((additional, count))]
        for key, each in zip(reversed(keys), reversed(members), strict=True):
            tails.append(self._rules.name((each, key in required, tails[-1])))
        tails.reverse()

        def rest(index: int, written: int) -> Expr:
            """What may follow once the keys before `index` are written or passed over."""
            more = NOTHING if written == count.most else member(index, min(written + 1, enough))
            end = self._rules.rule((tails[-1], written), lambda: self._more(additional, count, written, "}"))
            return alt(seq(self._comma if written else EMPTY, more), end if index > last_required else NOTHING)

        def member(index: int, written: int) -> Expr:
            """The member at `index`, or a later one if it may be left out, and then the rest."""

            def write() -> Expr:
                later = NOTHING if keys[index] in required else member(index + 1, written)
                return alt(seq(members[index], rest(index + 1, written)), later)

            return self._rules.rule((tails[index], written), write) if index < len(keys) else NOTHING

        return seq(Text("{"), rest(0, 0))

    def _may_have(self, shape: Shape, key: str) -> bool:
        return FORBIDDEN[0] not in shape.member(key) and any(s.admits(key) for s in self._logic.shapes(shape.keys))

    def _additional_member(self, shape: Shape, *, needed: bool) -> Expr:
        """A member whose key the schema does not name."""

        def member(key: Shape, terms: Terms) -> Expr:
            names = (self._shape(each & key & unnamed) for each in self._logic.shapes(shape.keys))
            return seq(alt(*names), self._colon, self._value(terms))

        def others(members: Members) -> Terms:
            return members.others or ()

        said, any_key = shape.members, Shape(STRING)
        unnamed = _other_than([key for key in shape.declared() if key in self._reserved])
        if not self._narrow:
            return member(any_key, join(*(others(each) for each in said if not each.patterns)))
        options = [
            member(
                Shape(STRING, patterns=(pattern,)), join(*(each.patterns.get(pattern, others(each)) for each in said))
            )
            for pattern in join(*(tuple(each.patterns) for each in said))
        ]
        invited = any(each.others is not None for each in said) or not any(each.declares for each in said)
        terms = join(*map(others, said))
        if (invited and terms) or ((invited or needed) and not options):  # a free key could collide with a pattern
            options.append(member(any_key, terms))
        return self._rules.share(alt(*options))

    def _more(self, part: Expr, count: Count, written: int, close: str) -> Expr:
        """The end of a list that has `written` parts so far."""
        if count.most is not None and written > count.most:
            return NOTHING
        left = count.less(written)
        if written:
            return seq(repeat(seq(self._comma, part), *left), Text(close))
        some = seq(part, self._more(part, count, 1, close))
        return alt(some, NOTHING if left.least else Text(close))


def _other_than(keys: list[str]) -> Shape:
    spelled = ("".join(f"\\u{{{ord(character):x}}}" for character in key) for key in keys)
    return Shape(patterns=(f"^(?!(?:{'|'.join(spelled)})$)",)) if keys else ANY
