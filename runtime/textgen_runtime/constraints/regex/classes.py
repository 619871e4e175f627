"""The parts of a regex that stand for one character: escapes, shorthands, properties and [classes]."""

import unicodedata
from dataclasses import dataclass
from functools import cache

from textgen_runtime.constraints.language.charset import (
    ANY,
    ASCII,
    Chars,
    between,
    either_case,
    one_of,
    ranges,
    unicode_property,
    union,
)
from textgen_runtime.constraints.language.cursor import CONTROL_ESCAPES, Cursor

_DIGIT = between("0", "9")
_LETTER = between("a", "z") | between("A", "Z")
_SHORTHANDS = {"d": _DIGIT, "w": _DIGIT | _LETTER | one_of("_"), "s": one_of(" \t\n\r\f\v")}
_UNICODE_SHORTHANDS = {"d": ("Nd",), "w": ("L", "N"), "s": ("White_Space",)}
_POSIX = {
    "alnum": _DIGIT | _LETTER,
    "alpha": _LETTER,
    "ascii": ASCII,
    "blank": one_of(" \t"),
    "cntrl": between("\x00", "\x1f") | one_of("\x7f"),
    "digit": _DIGIT,
    "graph": between("!", "~"),
    "lower": between("a", "z"),
    "print": between(" ", "~"),
    "punct": ~(~between("!", "~") | _DIGIT | _LETTER),
    "space": _SHORTHANDS["s"],
    "upper": between("A", "Z"),
    "word": _SHORTHANDS["w"],
    "xdigit": _DIGIT | one_of("abcdefABCDEF"),
}


@dataclass(frozen=True, slots=True)
class Mode:
    """The inline flags in force, and whether ECMA-262 decides what `.`, `$` and `\\s` mean, as JSON Schema has it."""

    flags: frozenset[str]
    ecma: bool = False

    def cased(self, chars: Chars) -> Chars:
        return either_case(chars) if "i" in self.flags else chars


@cache
def dot(mode: Mode) -> Chars:
    return ANY if "s" in mode.flags else ~one_of("\n\r\u2028\u2029" if mode.ecma else "\n")


@cache
def shorthand(letter: str, mode: Mode) -> Chars:
    if letter.isupper():
        return ~shorthand(letter.lower(), mode)
    chars = _SHORTHANDS[letter]
    if "u" in mode.flags:
        return union([chars, *filter(None, map(unicode_property, _UNICODE_SHORTHANDS[letter]))])
    if mode.ecma and letter == "s":
        return chars | between("\u2000", "\u200a") | one_of("\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff")
    return chars


def escape(cursor: Cursor, mode: Mode) -> int | Chars:
    """After a backslash: the code point or the set that it stands for."""
    start = cursor.at - 1
    if (code := cursor.code_point()) is not None:
        return code
    if found := cursor.take("[dDwWsS]"):
        return shorthand(found[0], mode)
    if found := cursor.take(r"([pP])(?:\{(\^?)([^}]*)\}|([A-Z]))"):
        chars = unicode_property(found[3] or found[4] or "")
        if chars is None:
            raise cursor.error(r"Unicode has no such property: use one like \p{L}, \p{Nd} or \p{Han}", start)
        return ~mode.cased(chars) if (found[1] == "P") != bool(found[2]) else mode.cased(chars)
    if found := cursor.take(r"N\{([^}]*)\}"):
        try:
            return ord(unicodedata.lookup(found[1]))
        except (KeyError, TypeError):
            raise cursor.error(r"no character has this name: check it, or write \uHHHH", start) from None
    if found := cursor.take("0[0-7]{0,2}|[1-3][0-7]{2}"):
        return int(found[0], 8)
    if found := cursor.take("c([A-Za-z])"):
        return ord(found[1]) % 32
    char = cursor.pop()
    if not char:
        raise cursor.error(r"nothing follows this backslash: write \\ for a backslash itself", start)
    if char in CONTROL_ESCAPES:
        return CONTROL_ESCAPES[char]
    if char.isascii() and char.isalnum():
        raise cursor.error(rf"\{char} is not a known escape: drop the backslash, or double it", start)
    return ord(char)


def bracketed(cursor: Cursor, mode: Mode) -> Chars:
    """After an opening bracket: the class, up to its closing one."""
    start = cursor.at - 1
    negated = cursor.take(r"\^")
    # Python reads a leading ] as a member, JavaScript as the end of [] or [^]. Python wins, unless nothing else would
    # close the class, or it is a repeated [^] that would run on into the next class.
    unclosed = not cursor.sees(r"(?s)\](?:[^\\\]]|\\.)*+\]")
    if cursor.peek() == "]" and (mode.ecma or unclosed or (negated and cursor.sees(r"\][*+][^\[\]]*+\[(?!\])"))):
        cursor.pop()
        return ANY if negated else ranges([])
    spans: list[tuple[int, int]] = []
    sets: list[Chars] = []
    while not ((spans or sets) and cursor.take(r"\]")):
        at = cursor.at
        low = _member(cursor, mode, start)
        if isinstance(low, Chars):
            sets.append(low)
        elif not cursor.take(r"-(?!\])"):
            spans.append((low, low))
        elif isinstance(high := _member(cursor, mode, start), Chars):
            sets += [ranges([(low, low)]), one_of("-"), high]  # [+-\d], as JavaScript reads it
        elif low > high:
            raise cursor.error(r"this range runs backwards: swap its ends, or write \- for a hyphen", at)
        else:
            spans.append((low, high))
    chars = union([mode.cased(ranges(spans)), *sets])
    return ~chars if negated else chars


def _member(cursor: Cursor, mode: Mode, start: int) -> int | Chars:
    if not mode.ecma and (found := cursor.take(r"\[:(\^?)([a-z]+):\]")):
        if found[2] not in _POSIX:
            raise cursor.error(f"there is no such POSIX class: use one of {', '.join(_POSIX)}", found.start())
        chars = mode.cased(_POSIX[found[2]])
        return ~chars if found[1] else chars
    char = cursor.pop()
    if not char:
        raise cursor.error(r"this class is never closed: add ], or write \[ for a bracket", start)
    return escape(cursor, mode) if char == "\\" else ord(char)
