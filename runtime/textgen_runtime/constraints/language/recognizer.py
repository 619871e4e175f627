"""Decides exactly whether a text is in a language, regular or context-free, in one pass and with no backtracking.

No library does this for us: `re` and `regex` backtrack, RE2 has no lookarounds and counts to 1,000, and llguidance's
lexer is greedy. So every way of reading the text advances together, a character at a time, as in Thompson's method.
Threads that enter a rule at the same position share one frame, which holds all their ways back (GLL's graph-structured
stack), so left recursion and ambiguity are ordinary cases. Frames with equal contents are one object and a tail call
adds none, so the set of threads keeps recurring; each such set remembers its successors, and most characters cost one
dictionary look-up. A lookaround is worked out beforehand for every position at once, by a pass of its own.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import repeat
from typing import NamedTuple, TypeAlias

from textgen_runtime.constraints.language.charset import Chars, union
from textgen_runtime.constraints.language.expression import (
    ANYTHING,
    Alt,
    Expr,
    Look,
    Ref,
    Repeat,
    Rules,
    Seq,
    Text,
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
    Take,
    Test,
    Threads,
    covers,
)

# How many threads the memo may hold during a check, and between checks.
_MEMO_WHILE_BUSY = 300_000
_MEMO_WHILE_IDLE = 10_000
_CODE_BITS = 21
# A stop string has one growing text checked again and again, so long texts leave a mark to go on from.
_MARKS = 32
_WORTH_A_MARK = 256

_Thread: TypeAlias = tuple[Step, "_Frame", Counts]


@dataclass(frozen=True, slots=True)
class Mismatch:
    """The first position from which no reading goes on, and what could have come there."""

    at: int
    expected: Chars
    could_end: bool


@dataclass(eq=False, slots=True)
class _Frame:
    callers: list[_Thread] = field(default_factory=list)
    shared: "_Frame | None" = None


@dataclass(frozen=True, slots=True)
class _Closure:
    waiting: list[tuple[Take, _Frame, Counts]]
    accepts: bool


@dataclass(eq=False, slots=True)
class _State:
    threads: frozenset[_Thread]
    closures: dict[int, _Closure] = field(default_factory=dict)
    successors: dict[int, "_State"] = field(default_factory=dict)


class _Mark(NamedTuple):
    """Any text that begins with `read` is in this state at this position."""

    read: str
    at: int
    state: _State


def _reach(expr: Expr) -> float:
    """How many characters, at most, decide whether it matches at some position."""
    match expr:
        case Text(text):
            return len(text)
        case Seq(items):
            return sum(map(_reach, items))
        case Alt(options):
            return max(map(_reach, options))
        case Look(body):
            return _reach(body)
        case Repeat(body, _, most):
            return math.inf if most is None else most * _reach(body)
        case Ref():
            return math.inf
        case _:
            return 1


def stands_in_for(one: _Thread, other: _Thread) -> bool:
    """Whether the first reading surely allows every ending that the second does."""
    rounds_due = [[must for must, _ in counts] for _, _, counts in (one, other)]
    return one[:2] == other[:2] and rounds_due[0] == rounds_due[1] and covers(one[2], other[2])


class Recognizer:
    """It keeps a memo, so one instance serves one thread at a time."""

    def __init__(self, start: Expr, rules: Rules) -> None:
        self._program = program = Program(rules)
        # Reversed, an inner lookaround is numbered, and so worked out, before the one that holds it.
        for expr in (start, *rules.values()):
            for look in reversed([node for node in walk(expr) if isinstance(node, Look)]):
                program.number(look)
        self._scans = [
            program.compile(seq(ANYTHING, look.body))
            if look.behind
            else program.compile(seq(look.body, ANYTHING), backwards=True)
            for look in program.looks
        ]
        self._reach = max(map(_reach, program.looks), default=0)
        self._start = program.compile(start)
        self._bottom = _Frame()
        self._bottom.shared = self._bottom
        self._states: dict[frozenset[_Thread], _State] = {}
        self._frames: dict[frozenset[_Thread], _Frame] = {}
        self._memo = 0
        self._marks: deque[_Mark] = deque(maxlen=_MARKS)

    def mismatch(self, text: str) -> Mismatch | None:
        try:
            return self._mismatch(text)
        finally:
            self._forget_beyond(_MEMO_WHILE_IDLE)

    def readings(self, text: str) -> list[_Thread]:
        """Every way in which a text can go on or end. The language must have no lookarounds."""
        *_, state = self._run(self._entry(self._start), text, repeat(0))
        closure = self._close(state, 0)
        ways: list[_Thread] = [(take, self._shared(frame), counts) for take, frame, counts in closure.waiting]
        return [*ways, (ACCEPT, self._bottom, ())] if closure.accepts else ways

    def _shared(self, frame: _Frame) -> _Frame:
        return frame.shared or self._share(frame)

    def _mismatch(self, text: str) -> Mismatch | None:
        marks = (mark for mark in reversed(self._marks) if text.startswith(mark.read))
        _, start, first = next(marks, None) or _Mark("", 0, self._entry(self._start))
        seen_from = int(max(0, start - self._reach))
        holds = self._lookarounds(text[seen_from:])[start - seen_from :]
        settled = len(text) - self._reach  # up to here, more text would change nothing
        for at, state in enumerate(self._run(first, text[start:], holds), start):
            if not state.threads:
                break
            reached, last = at, state
            if at == settled and at >= start + _WORTH_A_MARK:
                self._marks.append(_Mark(text, at, state))
        closure = self._close(last, holds[reached - start])
        if reached == len(text) and closure.accepts:
            return None
        return Mismatch(reached, union({take.chars for take, _, _ in closure.waiting}), closure.accepts)

    def _lookarounds(self, text: str) -> list[int]:
        """For each position in the text, one bit for each lookaround that holds there."""
        holds = [0] * (len(text) + 1)
        for number, (look, scan) in enumerate(zip(self._program.looks, self._scans, strict=True)):
            way = 1 if look.behind else -1
            known = holds[::way]
            states = self._run(self._entry(scan), text[::way], known)
            holds = [
                bits | self._close(state, bits).accepts << number for state, bits in zip(states, known, strict=True)
            ][::way]
        return holds

    def _entry(self, step: Step) -> _State:
        return self._state(frozenset([(step, self._bottom, ())]))

    def _run(self, state: _State, text: str, holds: Iterable[int]) -> Iterator[_State]:
        yield state
        for code, bits in zip(map(ord, text), holds, strict=False):
            state = state.successors.get(bits << _CODE_BITS | code) or self._advance(state, code, bits)
            yield state

    def _advance(self, state: _State, code: int, bits: int) -> _State:
        self._forget_beyond(_MEMO_WHILE_BUSY)
        threads = frozenset(
            (take.then, self._shared(frame), counts)
            for take, frame, counts in self._close(state, bits).waiting
            if code in take.chars
        )
        self._memo += 1
        successor = state.successors[bits << _CODE_BITS | code] = self._state(threads)
        return successor

    def _state(self, threads: frozenset[_Thread]) -> _State:
        if threads not in self._states:
            self._states[threads] = _State(threads)
            self._memo += len(threads)
        return self._states[threads]

    def _close(self, state: _State, bits: int) -> _Closure:
        """Run every thread until it needs a character."""
        if known := state.closures.get(bits):
            return known
        threads: Threads[_Frame] = Threads()
        entered: dict[str, _Frame] = {}
        pending = list(state.threads)
        while pending:
            step, frame, counts = pending.pop()
            if not threads.add(step, frame, counts) or isinstance(step, Take):
                continue
            if step is RETURN:
                pending += frame.callers
            elif isinstance(step, RuleCall):
                if step.rule not in entered:
                    entered[step.rule] = _Frame()
                    pending.append((self._program.entry(step.rule), entered[step.rule], ()))
                callee = entered[step.rule]
                callee.callers.append((step.then, frame, counts))
                if threads.has(RETURN, callee):  # it has matched the empty text already
                    pending.append(callee.callers[-1])
            elif isinstance(step, Fork | Count | Round):
                pending += [(way, frame, left) for way, left in step.moves(counts)]
            elif isinstance(step, Test) and bits >> step.look & 1 != step.negated:
                pending.append((step.then, frame, counts))
        closure = state.closures[bits] = _Closure(list(threads.waiting()), threads.has(ACCEPT, self._bottom))
        self._memo += len(closure.waiting) + len(entered)
        return closure

    def _share(self, new: _Frame) -> _Frame:
        """The one frame that has this one's ways back. Left recursion makes a cycle, whose frames stay as they are."""
        path, opened = [new], {new}
        while path:
            frame = path[-1]
            parent = next((up for _, up, _ in frame.callers if up.shared is None and up not in opened), None)
            if parent:
                path.append(parent)
                opened.add(parent)
                continue
            callers: set[_Thread] = set()
            for step, up, counts in frame.callers:
                if step is RETURN and up.shared:
                    callers.update(up.shared.callers)
                else:
                    callers.add((step, up.shared or up, counts))
            key = frozenset(callers)
            if key not in self._frames:
                shared = self._frames[key] = _Frame(list(callers))
                shared.shared = shared
                self._memo += len(callers)
            path.pop().shared = self._frames[key]
        assert new.shared is not None
        return new.shared

    def _forget_beyond(self, limit: int) -> None:
        if self._memo > limit:
            for state in self._states.values():
                state.successors.clear()
            self._states.clear()
            self._frames.clear()
            self._memo = 0
