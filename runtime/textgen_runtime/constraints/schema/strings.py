"""Grammars for strings.

Patterns, a format and bounds on length become one automaton over the string's characters, with a rule for each state.
An edge is spelled as JSON spells its characters, so no pattern lets out a raw quote or a control character. The rules
recurse on the right and include the closing quote, because xgrammar can then work out each state's tokens beforehand:
written as a repeat, the same string costs it a thousand times as much for each token.
"""

import json
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple, TypeAlias

from jsonschema_rs import ValidationError
from jsonschema_rs import ValidationErrorKind as Failed

from textgen_runtime.constraints.language.automaton import Budget, TooLarge, determinize
from textgen_runtime.constraints.language.charset import ANY, Chars, between, one_of
from textgen_runtime.constraints.language.expression import (
    ANYTHING,
    EMPTY,
    END,
    NOTHING,
    Expr,
    Look,
    Ref,
    Text,
    alt,
    items,
    options,
    rewrite,
    seq,
    walk,
    without_far_limit,
)
from textgen_runtime.constraints.language.loops import MAX_STATES
from textgen_runtime.constraints.regex import syntax
from textgen_runtime.constraints.schema.formats import FORMATS, OUTLINES
from textgen_runtime.constraints.schema.patterns import strict
from textgen_runtime.constraints.schema.respelling import spelled
from textgen_runtime.constraints.schema.rules import Grammar, GrammarBuilder
from textgen_runtime.constraints.schema.shape import Count, Shape
from textgen_runtime.constraints.types import ConstraintError

# Each state is a rule, and xgrammar reads its whole vocabulary for each one that cannot share its mask (masks.py).
MAX_COUNTED = 256
_MAX_STATES_IN_ALL = 3000
# A pattern with no anchor may match anywhere, but one that needs this many characters describes the value.
_DESCRIBES = 4

_QUOTE = Text('"')
_ESCAPED = between("\x00", "\x1f") | one_of('"\\')
_HEX = between("0", "9") | between("a", "f") | between("A", "F")
_NO_SURROGATE = alt(seq(~(~_HEX | one_of("dD")), _HEX), seq(one_of("dD"), between("0", "7")))
_ANY_ESCAPE = alt(one_of('"\\/bfnrt'), seq(Text("u"), _NO_SURROGATE, _HEX, _HEX))


class _State(NamedTuple):
    accepts: bool
    edges: tuple[tuple[Chars, int], ...]


_Automaton: TypeAlias = tuple[_State, ...]  # it starts in the first state; with none, nothing matches
_ANY_TEXT: _Automaton = (_State(True, ((ANY, 0),)),)


class Strings:
    def __init__(self, rules: GrammarBuilder, *, narrow: bool) -> None:
        self._rules = rules
        self._narrow = narrow
        self._known: dict[tuple[tuple[str, ...], tuple[str, ...], Count], Expr] = {}
        self._states = 0
        self._unenforced: set[str] = set()
        self.impossible: list[Shape] = []
        """The shapes that no string has."""

    def string(self, shape: Shape) -> Expr:
        known = FORMATS if self._narrow else OUTLINES
        formats = tuple(known[name] for name in shape.formats if name in known)
        key = shape.patterns, formats, shape.length.within(MAX_COUNTED)
        if key not in self._known:
            self._known[key] = self._string(*key)
            if self._known[key] == NOTHING:
                self.impossible.append(shape)
        return self._known[key]

    def _string(self, patterns: tuple[str, ...], formats: tuple[str, ...], counted: Count) -> Expr:
        automaton = _automaton(patterns, formats, self._narrow) if self._states < _MAX_STATES_IN_ALL else None
        if automaton is None:
            self._unenforced.update(map(spelled, patterns))
            self._states += MAX_STATES  # finding that out took as long as the largest automaton
            automaton = _automaton((), formats, self._narrow) or _ANY_TEXT
        if not automaton or not _has_length(automaton, counted):
            return NOTHING
        length = next(each for each in (counted, Count(counted.least), Count()) if _size(automaton, each) <= MAX_STATES)
        if automaton is not _ANY_TEXT:  # plain strings of all lengths share their states
            self._states += max(len(automaton), _size(automaton, length))
        name = self._rules.name(automaton)
        return seq(_QUOTE, self._rest(name, automaton, 0, length))

    def leaves_open(self, error: ValidationError) -> bool:
        """Whether a string failed a demand that these grammars neither enforce nor stand in the way of."""
        match error.kind:
            case Failed.Pattern(pattern):
                return pattern in self._unenforced
            case Failed.Custom():
                return error.message.endswith(tuple(f' "{pattern}"' for pattern in self._unenforced))
            case Failed.Format(name):
                return name not in FORMATS
            case Failed.MinLength(limit):
                return limit > MAX_COUNTED
            case _:
                return False

    def _rest(self, name: int, automaton: _Automaton, state: int, length: Count) -> Expr:
        return self._rules.rule((name, state, length), partial(self._write, name, automaton, state, length))

    def _write(self, name: int, automaton: _Automaton, state: int, length: Count) -> Expr:
        accepts, edges = automaton[state]
        ways: list[Expr] = [_QUOTE if accepts and not length.least else NOTHING]
        for chars, target in edges if length.most != 0 else ():
            rest = self._rest(name, automaton, target, length.less(1))
            raw, escapes = _spellings(chars)
            ways += [seq(raw, rest), seq(Text("\\"), self._rules.share(escapes), rest)]
        return alt(*ways)


@lru_cache(maxsize=256)
def _spellings(chars: Chars) -> tuple[Chars, Expr]:
    """The characters that stand as themselves, and what follows the backslash for the others."""
    escapes = (Text(json.dumps(char)[2:-1]) for char in (*map(chr, range(0x20)), '"', "\\") if ord(char) in chars)
    return ~(~chars | _ESCAPED), _ANY_ESCAPE if chars == ANY else alt(*escapes)


def _has_length(automaton: _Automaton, length: Count) -> bool:
    """Whether some text of the automaton is within the bounds."""
    states = {0}
    for count in range(length.least + len(automaton)):
        if length.allows(count) and any(automaton[state].accepts for state in states):
            return True
        states = {target for state in states for _, target in automaton[state].edges}
    return False


def _size(automaton: _Automaton, length: Count) -> int:
    """How many states the automaton has once it also counts its characters."""
    states, total = {0}, 0
    for _ in range(max(length.least, length.most or 0)):
        states = {target for state in states for _, target in automaton[state].edges}
        total += len(states)
    return total


@lru_cache(maxsize=64)
def _automaton(patterns: tuple[str, ...], formats: tuple[str, ...], narrow: bool) -> _Automaton | None:
    """For the texts in which every pattern is found and that match every format. None if that is out of reach."""
    if not patterns and not formats:
        return _ANY_TEXT
    with suppress(ConstraintError, TooLarge):  # a backreference, or too many states
        first, *others = [*(_found(pattern, narrow) for pattern in patterns), *map(syntax.parse, formats)]
        start, rules = determinize(
            seq(*(Look(seq(each, END)) for each in others), first), {}, "", MAX_STATES, Budget(150_000)
        )
        if not isinstance(start, Ref):
            return ()
        numbers = {name: number for number, name in enumerate(dict.fromkeys([start.name, *rules]))}
        return tuple(_state(rules[name], numbers) for name in numbers)
    return None


def _state(rule: Expr, numbers: dict[str, int]) -> _State:
    edges = []
    for option in options(rule):
        match items(option):
            case (Chars() as chars, Ref(name)):
                edges.append((chars, numbers[name]))
    return _State(EMPTY in options(rule), tuple(edges))


def _found(pattern: str, narrow: bool) -> Expr:
    """The texts in which a `pattern` is found."""
    uncount = partial(without_far_limit, most_leeway=MAX_COUNTED)
    tree = rewrite(syntax.parse(strict(pattern, r"(?a:\b)", r"(?a:\B)"), ecma=True), uncount)
    unanchored = not any(isinstance(node, Look) for node in walk(tree))
    describes = narrow and unanchored and Grammar(tree, {}).shortest(tree) >= _DESCRIBES
    return seq(EMPTY if describes else ANYTHING, tree, ANYTHING)
