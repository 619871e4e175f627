"""Reshapes a tree into one that an engine can enforce.

The result allows every text that the original does. It allows more only where no small automaton expresses a
lookaround: that, or the long counts beside it, is then left to the check.
"""

from contextlib import suppress

from textgen_runtime.constraints.language.automaton import Budget, TooLarge, determinize
from textgen_runtime.constraints.language.expression import (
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
    leeway,
    reachable,
    recurses,
    references,
    repeat,
    rewrite,
    seq,
    walk,
    without_far_limit,
)
from textgen_runtime.constraints.language.loops import FEW, MAX_STATES


def plain(start: Expr, rules: Rules) -> tuple[Expr, Rules]:
    """The tree with no lookarounds and no rule that matches nothing. An unsatisfiable one starts with NOTHING."""
    start = unanchored(start)
    rules = reachable(start, rules)
    if any(isinstance(node, Look) for node in walk(start, *rules.values())) and not recurses(rules):
        exact = start, rules
        uncounted = rewrite(start, _uncounted), {name: rewrite(body, _uncounted) for name, body in rules.items()}
        for tree in [exact] if uncounted == exact else [exact, uncounted]:
            with suppress(TooLarge):
                return determinize(*tree, "(state) ", MAX_STATES, Budget())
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


def _uncounted(expr: Expr) -> Expr:
    """Long counts multiply an automaton's states, and a model needs the other lookarounds more."""
    if isinstance(expr, Look) and any(leeway(node) > FEW for node in walk(expr)):
        return EMPTY
    return without_far_limit(expr, FEW)
