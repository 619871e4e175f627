"""A tree compiled to linked steps, which the recognizer and the automaton builder both run.

A counted repeat keeps a counter instead of copies of its body, so `{0,50000}` is as small as `*`.
"""

import sys
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeAlias, TypeVar

from textgen_runtime.constraints.language.charset import Chars
from textgen_runtime.constraints.language.expression import Alt, Expr, Look, Ref, Repeat, Rules, Seq, Text

# For each counted repeat that a thread is inside: how many more rounds it must make, and how many it may.
Counts: TypeAlias = tuple[tuple[int, int], ...]
_UNLIMITED = sys.maxsize


class Step:
    __slots__ = ()


RETURN = Step()
ACCEPT = Step()


@dataclass(eq=False, slots=True)
class Take(Step):
    chars: Chars
    then: Step


@dataclass(eq=False, slots=True)
class RuleCall(Step):
    rule: str
    then: Step


@dataclass(eq=False, slots=True)
class Test(Step):
    """Goes on where lookaround number `look` of the program holds, or, if negated, where it does not."""

    look: int
    negated: bool
    then: Step


@dataclass(eq=False, slots=True)
class Fork(Step):
    ways: list[Step] = field(default_factory=list)

    def moves(self, counts: Counts) -> list[tuple[Step, Counts]]:
        return [(way, counts) for way in self.ways]


@dataclass(eq=False, slots=True)
class Count(Step):
    least: int
    most: int
    then: Step

    def moves(self, counts: Counts) -> list[tuple[Step, Counts]]:
        return [(self.then, (*counts, (self.least, self.most)))]


@dataclass(eq=False, slots=True)
class Round(Step):
    body: Step
    then: Step

    def moves(self, counts: Counts) -> list[tuple[Step, Counts]]:
        outer, (must, may) = counts[:-1], counts[-1]
        moves = [] if must else [(self.then, outer)]
        if may:
            moves.append((self.body, (*outer, (max(must - 1, 0), may if may == _UNLIMITED else may - 1))))
        return moves


class Program:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._entries: dict[str, Step] = {}
        self._letters: dict[str, Chars] = {}
        self._numbers: dict[Look, int] = {}
        self.looks: list[Look] = []

    def entry(self, rule: str) -> Step:
        if rule not in self._entries:
            self._entries[rule] = self.compile(self._rules[rule], RETURN)
        return self._entries[rule]

    def number(self, look: Look) -> int:
        """Its index in `looks`. A lookaround and its negation share one."""
        look = Look(look.body, look.behind)
        if look not in self._numbers:
            self._numbers[look] = len(self.looks)
            self.looks.append(look)
        return self._numbers[look]

    def compile(self, expr: Expr, then: Step = ACCEPT, backwards: bool = False) -> Step:
        match expr:
            case Text(text):
                for char in text if backwards else reversed(text):
                    then = Take(self._letter(char), then)
                return then
            case Chars():
                return Take(expr, then)
            case Seq(items):
                for item in items if backwards else reversed(items):
                    then = self.compile(item, then, backwards)
                return then
            case Alt(options):
                words = [option.text[:: -1 if backwards else 1] for option in options if isinstance(option, Text)]
                fork = self._trie(words, then)
                fork.ways += [self.compile(each, then, backwards) for each in options if not isinstance(each, Text)]
                return fork
            case Repeat(body, 0, 1):
                return Fork([self.compile(body, then, backwards), then])
            case Repeat(body, 0 | 1 as least, None):
                loop = Fork()
                loop.ways += [self.compile(body, loop, backwards), then]
                return loop.ways[0] if least else loop
            case Repeat(body, least, most):
                counted = Round(then, then)
                counted.body = self.compile(body, counted, backwards)
                return Count(least, _UNLIMITED if most is None else most, counted)
            case Ref(name):
                return RuleCall(name, then)
            case Look():
                return Test(self.number(expr), expr.negated, then)

    def _trie(self, words: list[str], then: Step) -> Fork:
        """Ten thousand words that begin alike are one thread, not ten thousand."""
        root = Fork()
        children: dict[tuple[Fork, str], Fork] = {}
        for word in words:
            node = root
            for char in word:
                if (node, char) not in children:
                    children[node, char] = Fork()
                    node.ways.append(Take(self._letter(char), children[node, char]))
                node = children[node, char]
            node.ways.append(then)
        return root

    def _letter(self, char: str) -> Chars:
        if char not in self._letters:
            self._letters[char] = Chars(((ord(char), ord(char)),))
        return self._letters[char]


Context = TypeVar("Context", bound=Hashable)


class Threads(Generic[Context]):
    """The threads alive at one position in a text, without those that another can stand in for.

    Of two that differ only in the rounds they have left, the one with more can do all that the other can. Keeping just
    that one is what makes `(\\w+\\s?){1,500}` cost no more than `\\w+`.
    """

    def __init__(self) -> None:
        self._best: dict[tuple[Step, Context, tuple[int, ...]], list[Counts]] = {}

    def add(self, step: Step, context: Context, counts: Counts) -> bool:
        """Whether the thread is news."""
        key = (step, context, tuple([must for must, _ in counts]) if counts else ())
        rivals = self._best.get(key)
        if rivals is None:
            self._best[key] = [counts]
        elif counts in rivals or any(covers(rival, counts) for rival in rivals):
            return False
        else:
            rivals[:] = [counts, *(rival for rival in rivals if not covers(counts, rival))]
        return True

    def has(self, step: Step, context: Context) -> bool:
        return (step, context, ()) in self._best

    def waiting(self) -> Iterator[tuple[Take, Context, Counts]]:
        for (step, context, _), rivals in self._best.items():
            if isinstance(step, Take):
                for counts in rivals:
                    yield step, context, counts


def covers(one: Counts, other: Counts) -> bool:
    """Of two counts that must make the same rounds: whether the first may make as many."""
    return all(mine >= theirs for mine, theirs in zip(one, other, strict=True))
