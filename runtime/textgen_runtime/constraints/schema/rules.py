"""A grammar under construction. Rules are named by what they are for, and written from a queue, not by recursion."""

import random
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from math import inf

from textgen_runtime.constraints.language.charset import Chars
from textgen_runtime.constraints.language.expression import (
    NOTHING,
    Alt,
    Expr,
    Ref,
    Repeat,
    Seq,
    Text,
    reachable,
    references,
    rewrite,
)


class GrammarBuilder:
    def __init__(self) -> None:
        self._refs: dict[Hashable, Ref] = {}
        self._unwritten: deque[tuple[Ref, Callable[[], Expr]]] = deque()
        self._bodies: dict[str, Expr] = {}
        self._names: dict[Hashable, int] = {}

    def __len__(self) -> int:
        return len(self._refs)

    def rule(self, purpose: Hashable, write: Callable[[], Expr]) -> Ref:
        """The one rule for this purpose. `write` is called later, and may ask for this very rule."""
        if purpose not in self._refs:
            self._refs[purpose] = Ref(str(len(self._refs)))
            self._unwritten.append((self._refs[purpose], write))
        return self._refs[purpose]

    def name(self, thing: Hashable) -> int:
        """A number that stands in purposes for something that is slow to hash."""
        return self._names.setdefault(thing, len(self._names))

    def share(self, expr: Expr) -> Expr:
        """An engine compiles a rule once, and an expression once for each place that spells it out."""
        return expr if isinstance(expr, Ref) or expr == NOTHING else self.rule(expr, lambda: expr)

    def grammar(self, start: Expr) -> "Grammar":
        while self._unwritten:
            ref, write = self._unwritten.popleft()
            self._bodies[ref.name] = write()
        return Grammar(start, reachable(start, self._bodies))


class Grammar:
    """Has no dead ends: whatever prefix an engine has decoded can be finished. If no text can, `start` is NOTHING."""

    def __init__(self, start: Expr, rules: dict[str, Expr]) -> None:
        self._lengths: dict[str, float] = dict.fromkeys(rules, inf)
        users = defaultdict(list)
        for name, body in rules.items():
            for used in references(body):
                users[used].append(name)
        stale = dict.fromkeys(rules)
        while stale:
            name, _ = stale.popitem()
            if (length := self.shortest(rules[name])) < self._lengths[name]:
                self._lengths[name] = length
                stale |= dict.fromkeys(users[name])

        def alive(expr: Expr) -> Expr:
            return NOTHING if isinstance(expr, Ref) and self._lengths[expr.name] == inf else expr

        if inf in self._lengths.values():
            start, rules = rewrite(start, alive), {name: rewrite(body, alive) for name, body in rules.items()}
        self.start, self.rules = start, rules

    def shortest(self, expr: Expr) -> float:
        match expr:
            case Text(text):
                return len(text)
            case Ref(name):
                return self._lengths[name]
            case Seq(parts):
                return sum(map(self.shortest, parts))
            case Alt(parts):
                return min(map(self.shortest, parts))
            case Repeat(body, least):
                return least and least * self.shortest(body)
            case _:
                return inf if expr == NOTHING else 1

    def sample(self, chance: random.Random, daring: float) -> str:
        """A random text. Each choice is free with probability `daring`, and otherwise heads for the nearest end."""
        text, pending, free_choices_left = [], [self.start], 500
        while pending:
            free = free_choices_left > 0 and chance.random() < daring
            free_choices_left -= free
            match pending.pop():
                case Text(piece):
                    text.append(piece)
                case Chars(ranges):
                    low, high = chance.choice(ranges)
                    text.append(chr(chance.randint(low, min(high, low + 90))))
                case Ref(name):
                    pending.append(self.rules[name])
                case Seq(parts):
                    pending += reversed(parts)
                case Alt(parts):
                    lengths = [0 if free else self.shortest(part) for part in parts]
                    least = min(lengths)
                    pending.append(chance.choice([p for p, n in zip(parts, lengths, strict=True) if n == least]))
                case Repeat(body, least, most):
                    count = least + (chance.randint(0, 3) if free else 0)
                    pending += [body] * (count if most is None else min(count, most))
        return "".join(text)
