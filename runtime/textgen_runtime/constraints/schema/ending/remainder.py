"""What a schema's grammar still asks for after some text.

Each way of reading the text is a stack of the expressions that are still to be matched. That is enough for these
grammars, which have no left recursion, and unlike the recognizer's threads a stack can be written as a grammar again.
"""

from dataclasses import dataclass
from functools import cached_property

from textgen_runtime.constraints.language.charset import Chars, union
from textgen_runtime.constraints.language.expression import Alt, Expr, Ref, Repeat, Seq, Text, alt, repeat, seq
from textgen_runtime.constraints.schema import masks
from textgen_runtime.constraints.schema.rules import Grammar

FREE = "\0"
"""Stands for a character of the model's choice. JSON has it only escaped."""


@dataclass(frozen=True, slots=True, eq=False)
class _Stack:
    """Equal stacks are one object. None is the empty one."""

    top: Expr
    done: int
    """The characters of a text, or the rounds of a repeat, that have been read."""
    below: "_Stack | None"
    length: float
    """Of the shortest text that empties it."""


class Remainders:
    """Makes each stack, and each set of them, only once, so that most characters cost one look-up."""

    def __init__(self, grammar: Grammar) -> None:
        self.grammar = grammar
        self._stacks: dict[tuple[int, int, _Stack | None], _Stack] = {}
        self._remainders: dict[frozenset[_Stack | None], Remainder] = {}
        self.start = self.of([self.push(grammar.start, None)])

    def push(self, top: Expr, below: _Stack | None, done: int = 0) -> _Stack:
        key = id(top), done, below
        if key not in self._stacks:
            length = self.grammar.shortest(_left_of(top, done)) + (below.length if below else 0)
            self._stacks[key] = _Stack(top, done, below, length)
        return self._stacks[key]

    def of(self, stacks: list[_Stack | None]) -> "Remainder":
        key = frozenset(stacks)
        if key not in self._remainders:
            self._remainders[key] = Remainder(self, list(dict.fromkeys(stacks)))
        return self._remainders[key]

    def waiting(self, stacks: list[_Stack | None]) -> list[_Stack]:
        """The stacks unfolded until each has a character on top."""
        found, seen, pending = [], set(), list(stacks)
        while pending:
            stack = pending.pop()
            if stack is None or stack in seen:
                continue
            seen.add(stack)
            below = stack.below
            match stack.top:
                case Text(text) if stack.done == len(text):
                    pending.append(below)
                case Ref(name):
                    pending.append(self.push(self.grammar.rules[name], below))
                case Alt(options):
                    pending += [self.push(option, below) for option in options]
                case Seq(items):
                    for item in reversed(items):
                        below = self.push(item, below)
                    pending.append(below)
                case Repeat(body, least, most):
                    if stack.done >= least:
                        pending.append(below)
                    if stack.done != most:
                        rounds = min(stack.done + 1, least) if most is None else stack.done + 1
                        pending.append(self.push(body, self.push(stack.top, below, rounds)))
                case _:
                    found.append(stack)
        return found


class Remainder:
    def __init__(self, remainders: Remainders, stacks: list[_Stack | None]) -> None:
        self._all = remainders
        self._stacks = stacks
        self._successors: dict[str, Remainder] = {}

    @property
    def alive(self) -> bool:
        """Whether the text so far can be finished."""
        return bool(self._stacks)

    def after(self, text: str) -> "Remainder":
        remainder = self
        for character in text:
            remainder = remainder._successors.get(character) or remainder._advance(character)
        return remainder

    @cached_property
    def in_literal(self) -> bool:
        """Whether the text may be in the middle of something that the schema spells out, such as one of an `enum`."""
        return any(isinstance(stack.top, Text) and stack.done for stack in self._waiting)

    @cached_property
    def breadth(self) -> int:
        """How many characters the model may choose from next, beside those of literals."""
        return len(union(stack.top for stack in self._waiting if isinstance(stack.top, Chars)))

    @cached_property
    def shortest(self) -> str:
        """The shortest ending, with FREE for each character out of a class."""
        grammar, written = self._all.grammar, []
        pending = _unstacked(min(self._stacks, key=lambda stack: stack.length if stack else 0))[::-1]
        while pending:
            match pending.pop():
                case Text(text):
                    written.append(text)
                case Ref(name):
                    pending.append(grammar.rules[name])
                case Seq(items):
                    pending += reversed(items)
                case Alt(options):
                    pending.append(min(options, key=grammar.shortest))
                case Repeat(body, least):
                    pending += [body] * least
                case _:
                    written.append(FREE)
        return "".join(written)

    def gbnf(self) -> str:
        return masks.write(alt(*(seq(*_unstacked(stack)) for stack in self._stacks)), self._all.grammar.rules)

    @cached_property
    def _waiting(self) -> list[_Stack]:
        return self._all.waiting(self._stacks)

    def _advance(self, character: str) -> "Remainder":
        stacks: list[_Stack | None] = []
        for stack in self._waiting:
            if isinstance(stack.top, Chars) and ord(character) in stack.top:
                stacks.append(stack.below)
            elif isinstance(stack.top, Text) and stack.top.text[stack.done] == character:
                stacks.append(self._all.push(stack.top, stack.below, stack.done + 1))
        successor = self._successors[character] = self._all.of(stacks)
        return successor


def _unstacked(stack: _Stack | None) -> list[Expr]:
    expressions = []
    while stack:
        expressions.append(_left_of(stack.top, stack.done))
        stack = stack.below
    return expressions


def _left_of(expr: Expr, done: int) -> Expr:
    match expr:
        case Text(text):
            return Text(text[done:])
        case Repeat(body, least, most) if done:
            return repeat(body, max(least - done, 0), None if most is None else most - done)
        case _:
            return expr
