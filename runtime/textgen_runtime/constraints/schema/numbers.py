"""Grammars for numbers.

Bounds and `multipleOf` are one problem: scaled by a power of ten, the number is an integer in a range that leaves no
remainder. Each rule spells the digits that remain, given the range and the remainder that the digits so far have left.
"""

from decimal import Decimal
from fractions import Fraction
from math import ceil, floor, lcm

from textgen_runtime.constraints.language.charset import between, one_of
from textgen_runtime.constraints.language.expression import EMPTY, NOTHING, Expr, Text, alt, repeat, seq
from textgen_runtime.constraints.schema.rules import GrammarBuilder
from textgen_runtime.constraints.schema.shape import Bound, Number, Shape

# A small model can repeat a digit until its tokens run out. These hold any 64-bit integer and any double.
_WHOLE_DIGITS = 20
_PLACES = 17
_MAX_DIGITS = 40  # on either side of the point, of a bound or a step that is enforced
_MAX_REMAINDERS = 100

_DIGIT = between("0", "9")


def number(rules: GrammarBuilder, shape: Shape, *, narrow: bool) -> Expr:
    whole = "fraction" not in shape.types
    steps = [Fraction(step) for step in shape.steps if _is_modest(step)] + [Fraction(1)] * whole
    low, high = (bound if bound and _is_modest(bound.value) else None for bound in (shape.low, shape.high))
    if not (steps and low and high) and not narrow:  # there are infinitely many, and none may be left out
        return rules.share(_any_number(whole=whole, narrow=False))
    if not (shape.steps or low or high):
        return rules.share(_any_number(whole=whole, narrow=True))

    bounds = [Fraction(bound.value) for bound in (low, high) if bound]
    places = max(map(_places, steps)) if steps else max([_PLACES, *(_places(bound) + 1 for bound in bounds)])
    scale = 10**places
    reach = scale * 10 ** max([_WHOLE_DIGITS, *(len(str(int(bound))) + 1 for bound in bounds)]) - 1
    first = _inside(low, scale) if low else -reach
    last = -_inside(high, -scale) if high else reach
    step = lcm(*(int(step * scale) for step in steps))
    if min(int(str(step).rstrip("0")), (last - first) // step) > _MAX_REMAINDERS:
        step = scale if whole else 1
    digits = _Digits(rules, places, step)
    return alt(digits.unsigned(max(first, 0), last), seq(Text("-"), digits.unsigned(max(-last, 1), -first)))


class _Digits:
    def __init__(self, rules: GrammarBuilder, places: int, step: int) -> None:
        self._rules, self._places, self._step = rules, places, step

    def unsigned(self, low: int, high: int) -> Expr:
        shortest = self._places + 1  # only the shortest may start with a zero
        return alt(
            *(
                self._rest(count, max(low, 10 ** (count - 1) if count > shortest else 0), high, 0)
                for count in range(shortest, max(shortest, len(str(high))) + 1)
            )
        )

    def _rest(self, count: int, low: int, high: int, remainder: int) -> Expr:
        """`count` digits, which read as an integer from `low` to `high` that leaves `remainder`."""
        low, high = max(low, 0), min(high, 10**count - 1)
        if low + (remainder - low) % self._step > high:
            return NOTHING
        if count == 0:
            return EMPTY
        state = count, low, high, remainder
        return self._rules.rule(("digits", self._places, self._step, *state), lambda: self._write(*state))

    def _write(self, count: int, low: int, high: int, remainder: int) -> Expr:
        places, unit = self._places, 10 ** (count - 1)
        if self._step == 1 and high - low + 1 == 10**count:
            if count < places:
                return repeat(_DIGIT, 0, count)
            fraction = repeat(seq(Text("."), repeat(_DIGIT, 1, places)), 0, 1) if places else EMPTY
            return seq(repeat(_DIGIT, count - places, count - places), fraction)
        leading_to: dict[Expr, str] = {}
        for digit in range(10):
            taken = digit * unit
            rest = self._rest(count - 1, low - taken, high - taken, (remainder - taken) % self._step)
            leading_to[rest] = leading_to.get(rest, "") + str(digit)
        more = alt(*(seq(one_of(digits), rest) for rest, digits in leading_to.items()))
        may_end = count <= places and low == remainder == 0  # all that is left could be zeros after the point
        return alt(seq(Text("."), more) if count == places else more, EMPTY if may_end else NOTHING)


def _any_number(*, whole: bool, narrow: bool) -> Expr:
    def digits(least: int, most: int) -> Expr:
        return repeat(_DIGIT, least, most if narrow else None)

    integer = seq(repeat(Text("-"), 0, 1), alt(Text("0"), seq(between("1", "9"), digits(0, _WHOLE_DIGITS - 1))))
    fraction = seq(Text("."), digits(1, _PLACES))
    # Two digits of exponent, because a reader that uses doubles takes 1e999 for infinity.
    exponent = seq(one_of("eE"), repeat(one_of("+-"), 0, 1), digits(1, 2))
    return integer if whole else seq(integer, repeat(fraction, 0, 1), repeat(exponent, 0, 1))


def _inside(bound: Bound, scale: int) -> int:
    """The least integer that a lower bound, scaled, allows."""
    scaled = Fraction(bound.value) * scale
    return floor(scaled) + 1 if bound.exclusive else ceil(scaled)


def _is_modest(value: Number) -> bool:
    exact = Decimal(value)
    return exact.adjusted() < _MAX_DIGITS and int(exact.as_tuple().exponent) >= -_MAX_DIGITS


def _places(value: Fraction) -> int:
    return next(places for places in range(_MAX_DIGITS + 1) if 10**places % value.denominator == 0)
