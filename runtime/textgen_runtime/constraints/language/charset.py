"""Sets of characters, as sorted ranges of code points.

Every class, shorthand, property and case-insensitive letter becomes one of these while parsing, so neither the check
nor an engine is left to interpret `\\w` or `(?i)` in its own way.
"""

import sys
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache

import regex

Range = tuple[int, int]

# UTF-8 cannot carry surrogates, so no answer holds one and no set does.
_SCALARS = ((0, 0xD7FF), (0xE000, sys.maxunicode))


@dataclass(frozen=True, slots=True)
class Chars:
    """Any one character of these inclusive ranges, which are sorted and do not touch. Build it with `ranges`."""

    ranges: tuple[Range, ...]

    def __contains__(self, code: int) -> bool:
        index = bisect_right(self.ranges, (code, sys.maxunicode))
        return index > 0 and code <= self.ranges[index - 1][1]

    def __len__(self) -> int:
        return sum(high - low + 1 for low, high in self.ranges)

    def __or__(self, other: "Chars") -> "Chars":
        return union((self, other))

    def __invert__(self) -> "Chars":
        lows = [0, *(high + 1 for _, high in self.ranges)]
        highs = [*(low - 1 for low, _ in self.ranges), sys.maxunicode]
        return ranges(zip(lows, highs, strict=True))


def ranges(spans: Iterable[Range]) -> Chars:
    merged: list[Range] = []
    for low, high in sorted((max(low, first), min(high, last)) for low, high in spans for first, last in _SCALARS):
        if low > high:
            continue
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(merged[-1][1], high))
        else:
            merged.append((low, high))
    return Chars(tuple(merged))


def union(sets: Iterable[Chars]) -> Chars:
    return ranges(span for chars in sets for span in chars.ranges)


def one_of(characters: str) -> Chars:
    return ranges((ord(char), ord(char)) for char in characters)


def between(first: str, last: str) -> Chars:
    return ranges([(ord(first), ord(last))])


ANY = Chars(_SCALARS)
ASCII = between("\x00", "\x7f")


@lru_cache(maxsize=256)
def unicode_property(name: str) -> Chars | None:
    """The characters of `\\p{name}`, or None when Unicode has no such category, script or property."""
    if not regex.fullmatch(r"[\w =:&.-]{1,80}", name, regex.ASCII):
        return None
    try:
        runs = regex.compile(rf"\p{{{name}}}+")
    except (regex.error, OverflowError):  # it tries a value as a number first, and `Inf` is one
        return None
    return ranges((run.start(), run.end() - 1) for run in runs.finditer(_every_character()))


@lru_cache(maxsize=1024)
def either_case(chars: Chars) -> Chars:
    cases = _cases(ascii_only=chars.ranges[-1][1] < 0x80) if chars else ()
    others = (code for group in cases if any(code in chars for code in group) for code in group)
    return chars | ranges((code, code) for code in others)


@cache
def _cases(*, ascii_only: bool) -> tuple[tuple[int, ...], ...]:
    """Letters that differ only in case. ASCII keeps to itself, or a model could spell SELECT with a long s."""
    letters = ASCII if ascii_only else unicode_property("Changes_When_Casemapped")
    assert letters is not None
    groups = defaultdict(list)
    for low, high in letters.ranges:
        for char in map(chr, range(low, high + 1)):
            upper = char.upper() if len(char.upper()) == 1 else char
            groups[char.isascii(), upper.lower()].append(ord(char))
    return tuple(tuple(group) for group in groups.values() if len(group) > 1)


def _every_character() -> str:
    """All code points in order. Made afresh: it takes 4 MB, and is needed once for each property."""
    return array("I", range(sys.maxunicode + 1)).tobytes().decode(f"utf-32-{sys.byteorder[0]}e", "surrogatepass")
