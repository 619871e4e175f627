"""Rewrites the repeats that xgrammar is slow on, since one slow mask holds up every request in the engine's batch.

When it compiles, xgrammar sorts the vocabulary once for each state, but only as far as the end of the state's rule.
A repeated group is a rule that ends at each round. If rounds can end inside a word, most of the vocabulary is tried
afresh for each token: over a second for `(\\w+ ?){1,500}`. The same loop as an automaton has no such ends.
"""

from contextlib import suppress
from functools import cache, partial
from typing import TypeGuard

from textgen_runtime.constraints.language.automaton import Budget, TooLarge, determinize
from textgen_runtime.constraints.language.charset import Chars
from textgen_runtime.constraints.language.expression import (
    Alt,
    Expr,
    Repeat,
    Rules,
    Seq,
    Text,
    alt,
    leeway,
    reachable,
    recurses,
    repeat,
    rewrite,
    seq,
    walk,
    without_far_limit,
)
from textgen_runtime.constraints.language.recognizer import Recognizer

MAX_STATES = 600  # each costs the engine up to one pass over its vocabulary
MAX_COUNTED = 1000  # before xgrammar 0.2.9 even a counted class is slow; a limit further off is left to the check
FEW = 16  # a class whose two counts are this close keeps them
_UNROLLED = 256  # the most states that xgrammar makes of a counted class
_STATES_FOR_ALL_LOOPS = 2000
_STEPS_FOR_ONE_LOOP = 80_000
_STEPS_FOR_ALL_LOOPS = 500_000


def quicken(start: Expr, rules: Rules) -> tuple[Expr, Rules]:
    """The tree must have no lookarounds. The result may lack some counts, and otherwise has the same language."""
    uncount = partial(without_far_limit, most_leeway=MAX_COUNTED)
    rules = {name: rewrite(body, uncount) for name, body in reachable(start, rules).items()}
    made: dict[str, Expr] = {}
    allowance = Budget(_STEPS_FOR_ALL_LOOPS)
    states_left = _STATES_FOR_ALL_LOOPS

    @cache
    def quick(expr: Expr) -> Expr:
        nonlocal states_left
        match expr:
            case Seq(items):
                return seq(*[quick(item) for item in items])
            case Alt(options):
                return alt(*[quick(option) for option in options])
            case Repeat(body, least, int(most)) if is_wide(body) and leeway(expr) > FEW:
                states_left -= min(most, _UNROLLED)
                return expr if states_left >= 0 else repeat(body, least)
            case Repeat(body, least, most):
                room = max(min(states_left, MAX_STATES), FEW)
                for form in _forms(expr, rules, allowance):
                    with suppress(TooLarge):
                        budget = Budget(_STEPS_FOR_ONE_LOOP, within=allowance)
                        entry, states = determinize(form, rules, f"(loop {len(made)}) ", room, budget)
                        made.update(states)
                        states_left -= len(states)
                        return entry
                return repeat(quick(body), least, most)
            case _:
                return expr

    start = quick(rewrite(start, uncount))
    quickened = {name: quick(body) for name, body in rules.items()}
    return start, quickened | made


def is_wide(expr: Expr) -> TypeGuard[Chars]:
    """A class that can spell words. Much of a vocabulary gets past it, so each of its states is dear to compile."""
    return isinstance(expr, Chars) and len(expr) >= 20


def _forms(loop: Repeat, rules: Rules, allowance: Budget) -> list[Expr]:
    """What to try as an automaton, best first: nothing if the loop is fast as it is, or recurses."""
    if loop.most == 1 or isinstance(loop.body, Chars | Text):
        return []
    try:
        allowance.spend(1)
        used = reachable(loop, rules)
        nodes = list(walk(loop, *used.values()))
        allowance.spend(len(nodes))
    except TooLarge:
        return []
    letters = {chr(node.ranges[0][0]) for node in nodes if is_wide(node)}
    if not letters or recurses(used):
        return []
    one_round = Recognizer(loop.body, used)
    inside_words = any(one_round.mismatch(letter * size) is None for letter in letters for size in (1, 2, 3))
    uncounted = [repeat(loop.body, loop.least), repeat(loop.body, min(loop.least, 1))] if inside_words else []
    return list(dict.fromkeys([loop, *uncounted]))
