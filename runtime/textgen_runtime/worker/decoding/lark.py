"""Writes a grammar for llguidance so that its lexer changes nothing in the language.

llguidance cuts text into lexemes greedily and never goes back, so with `[a-z]+ "x"` as two lexemes no answer can ever
end. Two forms leave it no choice to get wrong. A grammar without recursion becomes a single lexeme, which is also the
fast form; in any other, each lexeme is one character. The front spells loops as rules that recurse at their end, and
those are turned back into repeats first, so only real nesting takes the second form.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from textgen_runtime.constraints.language.charset import Chars
from textgen_runtime.constraints.language.expression import (
    EMPTY,
    NOTHING,
    Alt,
    Expr,
    Ref,
    Repeat,
    Rules,
    Seq,
    Text,
    alt,
    reachable,
    references,
    repeat,
    seq,
)

_MAX_LOOP_RULES = 40  # solving a loop takes up to the cube of this many new rules
_MAX_DEPTH = 700  # llguidance builds a lexeme by recursion, on the stack of the calling thread

# A rule as ways that each end in one rule of its loop, or in none.
_Ways = dict[str | None, Expr]


def write(start: Expr, rules: Rules) -> str:
    """For a satisfiable tree with no lookarounds."""
    rules = reachable(start, _Loops(rules).solved())
    one_lexeme = _is_shallow(rules)
    prefix = "T" if one_lexeme else "r"
    names = {name: f"{prefix}{number}" for number, name in enumerate(rules, 1)}

    def item(expr: Expr) -> str:
        match expr:
            case Text(text):
                return json.dumps(text) if one_lexeme or not text else " ".join(map(json.dumps, text))
            case Chars(ranges):
                return "/[" + "".join([f"\\x{{{low:x}}}-\\x{{{high:x}}}" for low, high in ranges]) + "]/"
            case Ref(name):
                return names[name]
            case Seq(items):
                return " ".join([item(each) for each in items])
            case Alt(options):
                return "(" + " | ".join([item(each) for each in options]) + ")"
            case Repeat(body, least, most):
                return f"({item(body)}){{{least},{most or ''}}}"
            case _:
                raise ValueError("a lookaround must be lowered before it is written")

    # Forcing would allow only one way to cut a fixed text into tokens, and would ask our tokenizer for it.
    lines = ['%llguidance {"no_forcing": true}', f"start: {prefix}0", f"{prefix}0: {item(start)}"]
    return "\n".join([*lines, *(f"{names[name]}: {item(body)}" for name, body in rules.items())])


def _is_shallow(rules: Rules) -> bool:
    uses = {name: references(body) for name, body in rules.items()}
    depths: dict[str, int] = {}
    try:
        for name in TopologicalSorter(uses).static_order():
            depths[name] = 1 + max((depths[used] for used in uses[name]), default=0)
    except CycleError:
        return False
    return max(depths.values(), default=0) <= _MAX_DEPTH


class _Loops:
    """Solves rules that end in each other as equations, by Arden's rule: `r: a r | b` is `r: a* b`."""

    def __init__(self, rules: Rules) -> None:
        self._rules = dict(rules)

    def solved(self) -> Rules:
        ends = {name: [end for end in _ways(body, self._rules) if end] for name, body in self._rules.items()}
        for loop in _components(ends):
            if len(loop) <= _MAX_LOOP_RULES and (len(loop) > 1 or loop[0] in ends[loop[0]]):
                self._solve(loop)
        return self._rules

    def _solve(self, loop: list[str]) -> None:
        unsolved = {name: _ways(self._rules[name], dict.fromkeys(loop)) for name in loop}
        while unsolved:
            name, ways = unsolved.popitem()
            again = self._named(repeat(ways.pop(name, NOTHING)))
            ways = {end: self._named(seq(again, way)) for end, way in ways.items()}
            self._rules[name] = alt(*[seq(way, Ref(end) if end else EMPTY) for end, way in ways.items()])
            for other in unsolved.values():
                if name in other:
                    before = self._named(other.pop(name))
                    for end, way in ways.items():
                        other[end] = alt(other.get(end, NOTHING), seq(before, way))

    def _named(self, expr: Expr) -> Expr:
        """Spelled out at each use, the solution would grow exponentially."""
        if isinstance(expr, Ref | Text | Chars):
            return expr
        name = f"(solved {len(self._rules)})"
        self._rules[name] = expr
        return Ref(name)


def _ways(expr: Expr, ends: Mapping[str, object]) -> _Ways:
    match expr:
        case Ref(name) if name in ends:
            return {name: EMPTY}
        case Seq((*head, last)):
            return {end: seq(*head, way) for end, way in _ways(last, ends).items()}
        case Repeat(body, 0, 1):
            return _ways(Alt((EMPTY, body)), ends)
        case Alt(options):
            found = defaultdict(list)
            for option in options:
                for end, way in _ways(option, ends).items():
                    found[end].append(way)
            return {end: alt(*ways) for end, ways in found.items()}
        case _:
            return {None: expr}


def _components(edges: Mapping[str, list[str]]) -> Iterator[list[str]]:
    """The strongly connected components, by Gabow's method, without recursion: a chain may have thousands of rules."""
    depths: dict[str, int | None] = {}  # on `path`; None once in a component
    path: list[str] = []
    roots: list[int] = []
    pending: list[tuple[str, bool]] = [(name, False) for name in edges]
    while pending:
        name, leaving = pending.pop()
        if name not in depths:
            depths[name] = len(path)
            roots.append(len(path))
            path.append(name)
            pending += [(name, True), *((target, False) for target in edges[name])]
        elif (depth := depths[name]) is None:
            continue
        elif not leaving:
            while roots[-1] > depth:
                roots.pop()
        elif roots[-1] == depth:
            component = path[roots.pop() :]
            del path[depth:]
            depths |= dict.fromkeys(component)
            yield component
