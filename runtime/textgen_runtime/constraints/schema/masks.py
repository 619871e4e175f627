"""Writes a schema's grammar so that the states of a long string share their token masks.

xgrammar reads its whole vocabulary once for each state that can begin a word: 255 times for a `maxLength` of 255. But
far from the limit, all those states allow the same tokens. So their next character goes into one rule, with a hint,
`(= ...)`, that names one of them as what follows. xgrammar then reads the vocabulary only once for them.

Its own long repeats work this way. Parsers ignore hints, so the language stays the same. But the mask trusts them, so a
hint must allow nothing that the parser would then refuse.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from enum import IntEnum
from functools import cache, partial
from typing import NamedTuple, TypeAlias

from textgen_runtime.constraints.language import gbnf
from textgen_runtime.constraints.language.automaton import Budget, TooLarge
from textgen_runtime.constraints.language.charset import Chars, one_of
from textgen_runtime.constraints.language.expression import (
    EMPTY,
    Expr,
    Ref,
    Rules,
    Seq,
    alt,
    items,
    options,
    reachable,
    seq,
)
from textgen_runtime.constraints.language.loops import is_wide

# States count as alike if no text this long tells them apart. A longer token, such as a row of dashes, may then have
# to be written as two. Each character more costs the engine a pass over its vocabulary.
_HORIZON = 20
_FEWEST_USES = 6  # a pass under a hint takes about as long as five without
_STEPS_FOR_ONE_STATE = 500
_STEPS_IN_ALL = 400_000
_AFTER_A_STRING = one_of(",:]}")
_PADDING = Ref("(empty)")


class _State(NamedTuple):
    """A rule for the rest of a string."""

    ends: bool
    edges: dict[int, str]
    """Where each way to spell a character leads. The ways are numbered."""


_States: TypeAlias = dict[str, _State]


class _Fit(IntEnum):
    """How far one state can stand in for another."""

    NONE = 0
    UP_TO_THE_QUOTE = 1
    """It can also end where the other cannot, as under a `minLength`."""
    WHOLE = 2


class _Edge(NamedTuple):
    source: str
    chars: Chars
    target: str


def write(start: Expr, rules: Rules) -> str:
    """GBNF for a schema's grammar, or for what is left of one."""
    written = reachable(start, rules)
    edges = list(filter(_is_costly, _edges(written)))
    hint_for = _hints(_states({edge.target for edge in edges}, written))
    alike: dict[tuple[Chars, Expr], list[_Edge]] = defaultdict(list)
    for edge in edges:
        alike[edge.chars, hint_for[edge.target]].append(edge)

    hints: dict[str, Expr] = {}
    for number, ((chars, hint), uses) in enumerate(alike.items()):
        if len(uses) < _FEWEST_USES:
            continue
        character, shared = Ref(f"(character {number})"), Ref(f"(shared {number})")
        hints[character.name] = hint
        # xgrammar trusts a hint only on a rule that is used once, and not last. One that comes first would be inlined.
        written |= {character.name: chars, shared.name: seq(_PADDING, character, _PADDING), _PADDING.name: EMPTY}
        for source, _, target in uses:
            old, new = seq(chars, Ref(target)), seq(shared, Ref(target))
            written[source] = alt(*(new if option == old else option for option in options(written[source])))
    return gbnf.write(start, written, hints)


def _edges(rules: Rules) -> Iterator[_Edge]:
    for name, body in rules.items():
        for option in options(body):
            match option:
                case Seq((Chars() as chars, Ref(target))):
                    yield _Edge(name, chars, target)


def _is_costly(edge: _Edge) -> bool:
    """Whether xgrammar must parse much of its vocabulary there. Only strings have such edges."""
    if edge.source == edge.target and ord("a") in edge.chars:  # it takes at a glance the words that stay in a loop
        return False
    return is_wide(edge.chars) or ord(" ") in edge.chars


def _states(first: Iterable[str], rules: Rules) -> _States:
    """These states and all that they lead to, in the order of the rules."""
    found: _States = {}
    spellings: dict[Hashable, int] = {}
    pending = list(first)
    while pending:
        if (name := pending.pop()) in found:
            continue
        ways = [items(option) for option in options(rules[name])]
        edges = {
            spellings.setdefault(way[:-1], len(spellings)): way[-1].name for way in ways if isinstance(way[-1], Ref)
        }
        found[name] = _State(ends=len(edges) < len(ways), edges=edges)
        pending += edges.values()
    return {name: found[name] for name in rules if name in found}


def _hints(states: _States) -> dict[str, Expr]:
    """A hint for each state. It names one that is like it and nearer to the limit, or else the state itself."""
    hints = {name: seq(Ref(name), _AFTER_A_STRING) for name in states}
    allowance = Budget(_STEPS_IN_ALL)
    for group in _alike(states):
        with suppress(TooLarge):
            hints |= _hints_within(group, states, Budget(_STEPS_FOR_ONE_STATE * len(group), within=allowance))
    return hints


def _hints_within(group: list[str], states: _States, budget: Budget) -> dict[str, Expr]:
    fit = cache(partial(_fit, states, budget))
    stand_ins: list[str] = []
    for name in reversed(group):
        if not any(fit(each, name) for each in stand_ins):
            stand_ins = [name, *(each for each in stand_ins if not fit(name, each))]
    hints = {}
    for name in group:
        stand_in = next((each for each in stand_ins if fit(each, name)), name)
        # A token that gets to the end of a hint is left to the parser, so a hint may stop at a quote that is in doubt.
        hints[name] = seq(Ref(stand_in), _AFTER_A_STRING if fit(stand_in, name) is _Fit.WHOLE else EMPTY)
    return hints


def _alike(states: _States) -> Iterable[list[str]]:
    """The states in groups, whose characters are the same as far as the horizon."""
    spellings: dict[Hashable, int] = {}
    group_of = {name: spellings.setdefault(tuple(state.edges), len(spellings)) for name, state in states.items()}
    for _ in range(_HORIZON - 1):
        numbers: dict[Hashable, int] = {}
        group_of = {
            name: numbers.setdefault((group_of[name], *map(group_of.get, state.edges.values())), len(numbers))
            for name, state in states.items()
        }
    groups = defaultdict(list)
    for name in states:
        groups[group_of[name]].append(name)
    return groups.values()


def _fit(states: _States, budget: Budget, stand_in: str, name: str) -> _Fit:
    """A stand-in must allow no characters that the state refuses, and must end wherever the state can."""
    fit, seen, pending = _Fit.WHOLE, set(), [(stand_in, name)]
    while pending:
        pair = pending.pop()
        if pair[0] == pair[1] or pair in seen:
            continue
        seen.add(pair)
        budget.spend(1)
        ours, theirs = states[pair[0]], states[pair[1]]
        if not ours.edges.keys() <= theirs.edges.keys() or (theirs.ends and not ours.ends):
            return _Fit.NONE
        if ours.ends and not theirs.ends:
            fit = _Fit.UP_TO_THE_QUOTE
        pending += [(target, theirs.edges[spelling]) for spelling, target in ours.edges.items()]
    return fit
