"""A set of texts, held as a tree.

Every kind of constraint is built into one, so that they share one way to the engine:

    cursor                             what the readers of regexes and grammars share
    expression, charset                the tree, whose leaves may also name rules
    program, recognizer                tree -> the exact check
    lowering, loops, automaton, gbnf   tree -> what an engine decodes under
"""

import json
from functools import cached_property

from textgen_runtime.constraints.language import gbnf, lowering
from textgen_runtime.constraints.language.charset import ANY, Chars
from textgen_runtime.constraints.language.expression import NOTHING, Expr, Rules, walk
from textgen_runtime.constraints.language.loops import is_wide, quicken
from textgen_runtime.constraints.language.recognizer import Mismatch, Recognizer, stands_in_for
from textgen_runtime.constraints.types import ConstraintError, Lowered

MAX_WIDE_CLASSES = 5000
MAX_RANGES = 500_000
_CONTEXT = 30
_SHOWN_RANGES = 12


class Language:
    """A parsed regex or grammar."""

    def __init__(self, name: str, start: Expr, rules: Rules) -> None:
        """`name` is what a message calls it, such as "the grammar"."""
        _require_compilable(start, rules)
        self._name = name
        self._tree = start, rules
        self.plain = lowering.plain(start, rules)
        """Its tree, with no lookarounds."""

    @property
    def is_empty(self) -> bool:
        return self.plain[0] == NOTHING

    def lower(self) -> Lowered:
        return Lowered(
            gbnf.write(*quicken(*self.plain)), may_begin_with_space=bool(self._plain_recognizer.readings(" "))
        )

    def needs_space(self, beginning: str) -> bool | None:
        spaced, plain = self._plain_recognizer.readings(f" {beginning}"), self._plain_recognizer.readings(beginning)
        if all(any(stands_in_for(one, other) for one in plain) for other in spaced):
            return False
        return None if plain else True

    def check(self, answer: str) -> str | None:
        mismatch = self._recognizer.mismatch(answer)
        return None if mismatch is None else f"the answer does not match {self._name}: {_explain(mismatch, answer)}"

    @cached_property
    def _recognizer(self) -> Recognizer:
        return Recognizer(*self._tree)

    @cached_property
    def _plain_recognizer(self) -> Recognizer:
        """For unfinished texts, of which a lookaround cannot be asked."""
        return Recognizer(*self.plain)


def _require_compilable(start: Expr, rules: Rules) -> None:
    classes = [node for node in walk(start, *rules.values()) if isinstance(node, Chars)]
    wide, ranges = sum(map(is_wide, classes)), sum(len(chars.ranges) for chars in classes)
    if wide > MAX_WIDE_CLASSES or ranges > MAX_RANGES:
        raise ConstraintError(
            f"there are {wide:,} large character classes and {ranges:,} ranges in all, and the limits are "
            f"{MAX_WIDE_CLASSES:,} and {MAX_RANGES:,}: write a count, such as .{{500}}, in place of many copies"
        )


def _explain(mismatch: Mismatch, answer: str) -> str:
    at = mismatch.at
    before = ("…" if at > _CONTEXT else "") + answer[max(at - _CONTEXT, 0) : at]
    position = f"at character {at + 1}, after {quoted(before)}," if at else "at its start"
    wanted = [_describe(mismatch.expected)] if mismatch.expected else []
    if mismatch.could_end:
        wanted.append("the end")
    if not wanted:
        return f"{position} a lookaround or an anchor does not hold"
    found = f"it has {quoted(answer[at])}" if at < len(answer) else "it ends"
    return f"{position} {found} instead of {' or '.join(wanted)}"


def _describe(chars: Chars) -> str:
    if chars == ANY:
        return "more text"
    if len(chars) > len(ANY) // 2:
        return f"any character but {_describe(~chars)}"
    shown = [
        quoted(chr(low)) if low == high else f"{quoted(chr(low))} to {quoted(chr(high))}"
        for low, high in chars.ranges[:_SHOWN_RANGES]
    ]
    return ", ".join(shown) + (", …" if len(chars.ranges) > _SHOWN_RANGES else "")


def quoted(value: object) -> str:
    """A value as a message shows it, safe to encode even if it holds half of a surrogate pair."""
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()
