"""The tree that choices, regexes, Lark and GBNF all parse into.

A grammar's rule is a regular expression that may name rules, so one tree, one check and one lowering serve them all.
Build trees with `seq`, `alt` and `repeat`: they keep NOTHING out of every larger tree, which is what lets an
unsatisfiable constraint be seen at its root and keeps dead ends away from the engine.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import groupby
from typing import TypeAlias

from textgen_runtime.constraints.language.charset import ANY, Chars, one_of, union


@dataclass(frozen=True, slots=True)
class Text:
    text: str


@dataclass(frozen=True, slots=True)
class Seq:
    items: tuple["Expr", ...]


@dataclass(frozen=True, slots=True)
class Alt:
    options: tuple["Expr", ...]


@dataclass(frozen=True, slots=True)
class Repeat:
    body: "Expr"
    least: int
    most: int | None


@dataclass(frozen=True, slots=True)
class Ref:
    name: str


@dataclass(frozen=True, slots=True)
class Look:
    """Matches no text, at positions that `body` follows (or precedes). Anchors and `\\b` are these too."""

    body: "Expr"
    behind: bool = False
    negated: bool = False


Expr: TypeAlias = Text | Chars | Seq | Alt | Repeat | Ref | Look
Rules: TypeAlias = Mapping[str, Expr]

EMPTY = Text("")
NOTHING = Chars(())
ANYTHING = Repeat(ANY, 0, None)
START = Look(ANY, behind=True, negated=True)
END = Look(ANY, negated=True)
END_OR_LAST_NEWLINE = Look(Alt((END, Seq((Text("\n"), END)))))


def items(expr: Expr) -> tuple[Expr, ...]:
    if isinstance(expr, Seq):
        return expr.items
    return () if expr == EMPTY else (expr,)


def options(expr: Expr) -> tuple[Expr, ...]:
    if isinstance(expr, Alt):
        return expr.options
    return () if expr == NOTHING else (expr,)


def seq(*parts: Expr) -> Expr:
    joined: list[Expr] = []
    for kind, group in groupby((item for part in parts for item in items(part)), type):
        run = list(group)
        joined += [Text("".join(item.text for item in run if isinstance(item, Text)))] if kind is Text else run
    if NOTHING in joined:
        return NOTHING
    if len(joined) > 1:
        return Seq(tuple(joined))
    return joined[0] if joined else EMPTY


def alt(*parts: Expr) -> Expr:
    singles: list[Chars] = []
    rest: list[Expr] = []
    flat = list(dict.fromkeys(option for part in parts for option in options(part)))
    for option in flat:
        if isinstance(option, Text) and len(option.text) == 1:
            singles.append(one_of(option.text))
        elif isinstance(option, Chars):
            singles.append(option)
        else:
            rest.append(option)
    if len(singles) > 1:
        flat = [union(singles), *rest]
    if len(flat) > 1:
        return Alt(tuple(flat))
    return flat[0] if flat else NOTHING


def repeat(body: Expr, least: int = 0, most: int | None = None) -> Expr:
    if most == 0 or body == EMPTY:
        return EMPTY
    if body == NOTHING:
        return NOTHING if least else EMPTY
    if least == most == 1:
        return body
    if least and matches_empty(body):
        least = 0
    if most is None and least <= 1:
        # (a+|b)* is (a|b)*, and the second leaves an engine one way to read each text.
        body = alt(*[o.body if isinstance(o, Repeat) and o.least <= 1 else o for o in options(body) if o != EMPTY])
    return Repeat(body, least, most)


def matches_empty(expr: Expr) -> bool:
    """Whether it surely does: what a rule or a lookaround allows is not known here."""
    match expr:
        case Seq(parts):
            return all(map(matches_empty, parts))
        case Alt(parts):
            return any(map(matches_empty, parts))
        case Repeat(_, least, _):
            return least == 0
        case _:
            return expr == EMPTY


def leeway(expr: Expr) -> int:
    """How far apart the two counts of a repeat are. 0 for one with no limit, and for anything else."""
    return expr.most - expr.least if isinstance(expr, Repeat) and expr.most is not None else 0


def without_far_limit(expr: Expr, most_leeway: int) -> Expr:
    """A repeat whose two counts are further apart than this, with no upper count. Anything else as it is."""
    return repeat(expr.body, expr.least) if isinstance(expr, Repeat) and leeway(expr) > most_leeway else expr


def walk(*trees: Expr) -> Iterator[Expr]:
    pending = list(reversed(trees))
    while pending:
        yield (node := pending.pop())
        match node:
            case Seq(parts) | Alt(parts):
                pending += reversed(parts)
            case Repeat(body) | Look(body):
                pending.append(body)


def references(expr: Expr) -> list[str]:
    return list(dict.fromkeys(node.name for node in walk(expr) if isinstance(node, Ref)))


def rewrite(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Apply `change` to every node, children first. A lookaround counts as a leaf."""
    match expr:
        case Seq(parts):
            expr = seq(*[rewrite(part, change) for part in parts])
        case Alt(parts):
            expr = alt(*[rewrite(part, change) for part in parts])
        case Repeat(body, least, most):
            expr = repeat(rewrite(body, change), least, most)
    return change(expr)


def reachable(start: Expr, rules: Rules) -> dict[str, Expr]:
    found: dict[str, Expr] = {}
    pending = references(start)
    for name in pending:
        if name not in found:
            found[name] = rules[name]
            pending += references(rules[name])
    return found


def recurses(rules: Rules) -> bool:
    try:
        TopologicalSorter({name: references(body) for name, body in rules.items()}).prepare()
    except CycleError:
        return True
    return False
