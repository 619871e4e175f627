"""Rewrites that keep a grammar's language and make it cheaper, both to check and to decode under."""

from textgen_runtime.constraints.language.charset import Chars
from textgen_runtime.constraints.language.expression import (
    Expr,
    Ref,
    Repeat,
    Rules,
    Text,
    alt,
    items,
    options,
    reachable,
    repeat,
    rewrite,
    seq,
)

_INLINING_ROUNDS = 3  # DIGIT into INT into the rule that uses it, and one to spare
_SHORT_TEXT = 16
_WHOLE = "(the answer)"


def simplify(start: Expr, rules: Rules) -> tuple[Expr, Rules]:
    rules = {_WHOLE: start, **reachable(start, rules)}
    for _ in range(_INLINING_ROUNDS):
        rules = _inline_trivial(rules)
    rules = {new: body for name in rules for new, body in _without_left_recursion(name, rules).items()}
    return rules[_WHOLE], reachable(rules[_WHOLE], rules)


def _inline_trivial(rules: Rules) -> Rules:
    trivial: dict[str, Expr] = {name: body for name, body in rules.items() if _is_trivial(body)}

    def inline(expr: Expr) -> Expr:
        return trivial.get(expr.name, expr) if isinstance(expr, Ref) else expr

    return {name: rewrite(body, inline) for name, body in rules.items()}


def _is_trivial(body: Expr) -> bool:
    match body:
        case Chars() | Repeat(Chars() | Text(" "), 0 | 1, None):
            return True
        case _:
            return isinstance(body, Text) and len(body.text) <= _SHORT_TEXT


def _without_left_recursion(name: str, rules: Rules) -> Rules:
    """Turn `e: e INFIX e | PREFIX e | e SUFFIX | BASE` into `e: o (INFIX o)*` and `o: PREFIX* BASE SUFFIX*`.

    The first has exponentially many parses of a long sum, which cost any parser cubic time. The second has one.
    """
    itself = Ref(name)
    ways = [items(way) for option in options(rules[name]) for way in _opened(option, itself, rules)]
    if not any(way[:1] == (itself,) for way in ways):
        return {name: rules[name]}
    infixes, prefixes, suffixes, bases = [], [], [], []
    for way in ways:
        match way[:1] == (itself,), way[-1:] == (itself,):
            case True, True if len(way) > 1:
                infixes.append(seq(*way[1:-1]))
            case True, _:
                suffixes.append(seq(*way[1:]))
            case _, True:
                prefixes.append(seq(*way[:-1]))
            case _:
                bases.append(seq(*way))
    operand = Ref(f"{name} (operand)")
    return {
        name: seq(operand, repeat(seq(alt(*infixes), operand))),
        operand.name: seq(repeat(alt(*prefixes)), alt(*bases), repeat(alt(*suffixes))),
    }


def _opened(option: Expr, itself: Ref, rules: Rules) -> tuple[Expr, ...]:
    """See through `e: sum | ...` with `sum: e "+" e`."""
    if isinstance(option, Ref) and option != itself:
        inner = options(rules[option.name])
        if any(itself in items(way)[:1] + items(way)[-1:] for way in inner):
            return inner
    return (option,)
