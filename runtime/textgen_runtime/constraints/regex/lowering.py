"""Reshapes a tree into one that an engine can enforce, and enforce quickly.

The result allows every text that the original does. It allows more in two cases only, both left to the check: a
lookaround that no small automaton expresses, and an upper count that is too far away to be worth counting toward.
"""

from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from textgen_runtime.constraints.regex import gbnf
from textgen_runtime.constraints.regex.automaton import Budget, TooLarge, determinize
from textgen_runtime.constraints.regex.charset import Chars
from textgen_runtime.constraints.regex.expression import (
    EMPTY,
    END,
    END_OR_LAST_NEWLINE,
    NOTHING,
    START,
    Alt,
    Expr,
    Look,
    Ref,
    Repeat,
    Rules,
    Seq,
    alt,
    reachable,
    references,
    repeat,
    rewrite,
    seq,
    walk,
)

# xgrammar walks the whole vocabulary once for each state when it compiles, and before 0.2.9 a long counted repeat
# makes it do so again for each token.
MAX_COUNTED = 1000
MAX_STATES_FOR_LOOKAROUNDS = 600
_MAX_STATES_FOR_SPEED = 200


def to_gbnf(start: Expr, rules: Rules) -> str:
    """GBNF for a satisfiable tree."""
    start, rules = plain(start, rules)
    made: dict[str, Expr] = {}
    budget = Budget()

    def quicken(expr: Expr) -> Expr:
        match expr:
            case Seq(items):
                return seq(*[quicken(item) for item in items])
            case Alt(options):
                return alt(*[quicken(option) for option in options])
            case Repeat(body, least, most):
                if _is_slow(expr):
                    with suppress(TooLarge):
                        entry, states = determinize(expr, {}, f"(loop {len(made)}) ", _MAX_STATES_FOR_SPEED, budget)
                        made.update(states)
                        return entry
                return repeat(quicken(body), least, most)
            case _:
                return expr

    start = quicken(rewrite(start, _uncount))
    quickened = {name: quicken(rewrite(body, _uncount)) for name, body in rules.items()}
    return gbnf.write(start, quickened | made)


def plain(start: Expr, rules: Rules) -> tuple[Expr, Rules]:
    """The tree with no lookarounds and no rule that matches nothing. An unsatisfiable one starts with NOTHING."""
    start = unanchored(start)
    rules = reachable(start, rules)
    if any(isinstance(node, Look) for tree in (start, *rules.values()) for node in walk(tree)):
        with suppress(CycleError, TooLarge):
            TopologicalSorter({name: references(body) for name, body in rules.items()}).prepare()
            return determinize(start, rules, "(state) ", MAX_STATES_FOR_LOOKAROUNDS, Budget())
    alive = productive(rules)

    def simplify(expr: Expr) -> Expr:
        if isinstance(expr, Look):
            return EMPTY
        return NOTHING if isinstance(expr, Ref) and expr.name not in alive else expr

    return rewrite(start, simplify), {name: rewrite(body, simplify) for name, body in rules.items() if name in alive}


def unanchored(expr: Expr, left: bool = True, right: bool = True) -> Expr:
    """Without the anchors at its very ends, which say nothing about a whole match."""
    match expr:
        case Seq((first, *middle, last)):
            return seq(unanchored(first, left, False), *middle, unanchored(last, False, right))
        case Alt(options):
            return alt(*[unanchored(option, left, right) for option in options])
        case Repeat(body, 0, 1):
            return repeat(unanchored(body, left, right), 0, 1)
        case _:
            return EMPTY if (left and expr == START) or (right and expr in (END, END_OR_LAST_NEWLINE)) else expr


def productive(rules: Rules) -> set[str]:
    """The rules that match some text, if every lookaround is taken to hold."""
    alive: set[str] = set()

    def matches(expr: Expr) -> bool:
        match expr:
            case Seq(items):
                return all(map(matches, items))
            case Alt(options):
                return any(map(matches, options))
            case Repeat(body, least):
                return least == 0 or matches(body)
            case Ref(name):
                return name in alive
            case _:
                return expr != NOTHING

    users: dict[str, list[str]] = {name: [] for name in rules}
    for name, body in rules.items():
        for used in references(body):
            users[used].append(name)
    pending = set(rules)
    while pending:
        found = {name for name in pending if matches(rules[name])}
        alive |= found
        pending = {user for name in found for user in users[name]} - alive
    return alive


def _uncount(expr: Expr) -> Expr:
    if isinstance(expr, Repeat) and expr.most is not None and expr.most - expr.least > MAX_COUNTED:
        return repeat(expr.body, expr.least)
    return expr


def _is_slow(loop: Repeat) -> bool:
    """A counted group, or a loop within a loop, costs xgrammar up to hundreds of milliseconds for each token."""
    if loop.most == 1 or isinstance(loop.body, Chars) or references(loop.body):
        return False
    return loop.most is not None or any(isinstance(node, Repeat) and node.most != 1 for node in walk(loop.body))
