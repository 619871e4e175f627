"""Turns a regular tree, lookarounds included, into its minimal automaton, written as one rule for each state.

That gives an engine a form of `(?=.*\\d)\\w{8,}` that it can enforce, and a form of `(\\w+ ?){1,20}` with one reading.
A thread that passes a lookaround takes on a duty: the state of that lookaround's own automaton, which then advances
with the text until it is met or broken. Automata can be exponentially large, so all work is counted against a budget.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable
from itertools import pairwise
from typing import TypeAlias

from textgen_runtime.constraints.language.charset import ANY, Chars, Range, one_of, ranges
from textgen_runtime.constraints.language.expression import (
    ANYTHING,
    EMPTY,
    NOTHING,
    Expr,
    Look,
    Ref,
    Rules,
    Text,
    alt,
    reachable,
    seq,
    walk,
)
from textgen_runtime.constraints.language.program import (
    ACCEPT,
    RETURN,
    Count,
    Counts,
    Fork,
    Program,
    Round,
    RuleCall,
    Step,
    Test,
    Threads,
)

_Duties: TypeAlias = frozenset[tuple[bool, "_State"]]  # whether it is negated, and the lookaround's state
_Context: TypeAlias = tuple[tuple[tuple[Step, Counts], ...], _Duties]  # the call stack, and the duties
_State: TypeAlias = frozenset[tuple[Step, _Context, Counts]]

_FREE: _Context = ((), frozenset())
_MET = (ACCEPT, _FREE, ())
_END = -1
_MAX_STACK = 50


class TooLarge(Exception):
    """The automaton would take more states, work or nesting than is allowed."""


class Budget:
    """Steps of work, a few microseconds each. Steps, not seconds, so that a constraint always lowers the same way."""

    def __init__(self, steps: int = 300_000, within: "Budget | None" = None) -> None:
        self._left = steps
        self._within = within

    def spend(self, steps: int) -> None:
        self._left -= steps
        if self._within:
            self._within.spend(steps)
        if self._left < 0:
            raise TooLarge


def determinize(expr: Expr, rules: Rules, name: str, max_states: int, budget: Budget) -> tuple[Expr, dict[str, Expr]]:
    """The same language as a start and new rules, whose names begin with `name`. Lookarounds see only its text."""
    nodes = list(walk(expr, *reachable(expr, rules).values()))
    budget.spend(len(nodes))
    alphabet = _alphabet(nodes, budget)
    table, accepting = _Explorer(rules, nodes, budget).explore(expr, alphabet)
    blocks = _minimize(table, accepting, max_states)
    members = {block: state for state, block in enumerate(blocks)}

    def target(block: int) -> Expr:
        state = members[block]
        dead = not accepting[state] and all(blocks[successor] == block for successor in table[state])
        return NOTHING if dead else Ref(f"{name}{block}")

    targets = {block: target(block) for block in members}
    made: dict[str, Expr] = {}
    for block, state in members.items():
        edges: dict[int, list[Range]] = defaultdict(list)
        for chars, successor in zip(alphabet, table[state], strict=True):
            edges[blocks[successor]] += chars.ranges
        ways = [seq(ranges(spans), targets[successor]) for successor, spans in edges.items()]
        if targets[block] != NOTHING:
            made[f"{name}{block}"] = alt(EMPTY if accepting[state] else NOTHING, *ways)
    return targets[blocks[0]], made


def _alphabet(nodes: list[Expr], budget: Budget) -> list[Chars]:
    """The characters, grouped so that the tree tells no two in a group apart."""
    letters = {char for node in nodes if isinstance(node, Text) for char in node.text}
    sets = {ANY, *map(one_of, letters), *(node for node in nodes if isinstance(node, Chars))}
    cuts = sorted({cut for chars in sets for low, high in chars.ranges for cut in (low, high + 1)})
    owners: list[list[int]] = [[] for _ in cuts[1:]]
    for number, chars in enumerate(sets):
        for low, high in chars.ranges:
            pieces = range(bisect_left(cuts, low), bisect_left(cuts, high + 1))
            budget.spend(len(pieces))
            for piece in pieces:
                owners[piece].append(number)
    groups: dict[tuple[int, ...], list[Range]] = defaultdict(list)
    for owner, (low, beyond) in zip(owners, pairwise(cuts), strict=True):
        if owner:
            groups[tuple(owner)].append((low, beyond - 1))
    return [ranges(spans) for spans in groups.values()]


class _Explorer:
    def __init__(self, rules: Rules, nodes: list[Expr], budget: Budget) -> None:
        self._program = program = Program(rules)
        self._budget = budget
        for node in nodes:
            if isinstance(node, Look):
                program.number(node)
        # Where each lookaround begins. A lookbehind runs from the start of the text, so its entry moves on with it.
        self._looks = tuple(
            self._begin(seq(ANYTHING, look.body) if look.behind else look.body) for look in program.looks
        )
        self._memo: dict[_State, _State] = {}

    def explore(self, expr: Expr, alphabet: list[Chars]) -> tuple[list[list[int]], list[bool]]:
        """For each state, its successor on each group of characters, and whether the text may end there."""
        states = [(self._begin(expr), self._looks)]
        numbers = {states[0]: 0}
        table: list[list[int]] = []
        accepting: list[bool] = []
        for state, looks in states:
            self._looks, self._memo = looks, {}
            accepting.append(_MET in self._advance(state, _END))
            table.append([])
            for chars in alphabet:
                self._memo, code = {}, chars.ranges[0][0]
                after = _unfinished(self._advance(state, code))
                moved = tuple(
                    _unfinished(self._advance(entry, code)) if look.behind else entry
                    for look, entry in zip(self._program.looks, looks, strict=True)
                )
                if (after, moved) not in numbers:
                    numbers[after, moved] = len(states)
                    states.append((after, moved))
                table[-1].append(numbers[after, moved])
        return table, accepting

    def _begin(self, expr: Expr) -> _State:
        # The fork tells a thread that has just taken its last character from one that accepted before it.
        return frozenset([(self._program.compile(expr, Fork([ACCEPT])), _FREE, ())])

    def _advance(self, state: _State, code: int) -> _State:
        """The state after a character. A thread that reaches ACCEPT before it stays there, with its open duties."""
        if state in self._memo:
            return self._memo[state]
        self._budget.spend(1)
        pending: list[tuple[Step, _Context, Counts]] = []
        for step, (stack, duties), counts in state:
            left = _open([(negated, self._advance(duty, code)) for negated, duty in duties])
            if left is not None:
                pending.append((step, (stack, left), counts))
        threads: Threads[_Context] = Threads()
        accepted = []
        while pending:
            self._budget.spend(1)
            thread = step, context, counts = pending.pop()
            stack, duties = context
            if not threads.add(step, context, counts):
                continue
            if step is ACCEPT:
                accepted.append(thread)
            elif step is RETURN:
                pending.append((stack[-1][0], (stack[:-1], duties), stack[-1][1]))
            elif isinstance(step, RuleCall):
                if len(stack) == _MAX_STACK:
                    raise TooLarge
                deeper = stack if step.then is RETURN else (*stack, (step.then, counts))
                pending.append((self._program.entry(step.rule), (deeper, duties), ()))
            elif isinstance(step, Fork | Count | Round):
                pending += [(way, context, rest) for way, rest in step.moves(counts)]
            elif isinstance(step, Test):
                duty = self._advance(self._looks[step.look], code)
                if self._program.looks[step.look].behind:
                    duty -= _unfinished(duty)
                if (taken := _open([(step.negated, duty)])) is not None:
                    pending.append((step.then, (stack, duties | taken), counts))
        moved = [(take.then, context, counts) for take, context, counts in threads.waiting() if code in take.chars]
        self._memo[state] = frozenset(accepted + moved)
        return self._memo[state]


def _unfinished(state: _State) -> _State:
    return frozenset(thread for thread in state if thread[0] is not ACCEPT)


def _open(duties: list[tuple[bool, _State]]) -> _Duties | None:
    """The duties that are still undecided, or None if one is broken."""
    if any(_MET in state if negated else not state for negated, state in duties):
        return None
    return frozenset((negated, state) for negated, state in duties if state and _MET not in state)


def _minimize(table: list[list[int]], accepting: list[bool], max_states: int) -> list[int]:
    """For each state, the number of its block of equivalent states, by Moore's method."""
    blocks, count = list(map(int, accepting)), 0
    while True:
        numbers: dict[Hashable, int] = {}
        blocks = [
            numbers.setdefault((block, *map(blocks.__getitem__, row)), len(numbers))
            for block, row in zip(blocks, table, strict=True)
        ]
        if len(numbers) == count:
            return blocks
        if (count := len(numbers)) > max_states:
            raise TooLarge
