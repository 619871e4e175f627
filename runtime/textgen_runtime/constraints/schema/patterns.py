"""Respells a `pattern` so that jsonschema-rs and lowering both read it as JavaScript does.

What the u flag refuses is read as JavaScript reads it without the flag, except for Python's spellings, and except that
properties and astral characters always mean what they do with it. What is malformed stays so, for the check to refuse.
Classes are written out, because the library reads them as Rust does in any pattern that is not purely JavaScript's.
"""

import re
from collections.abc import Iterable
from itertools import pairwise

from textgen_runtime.constraints.language.charset import Range, one_of, ranges
from textgen_runtime.constraints.regex.classes import Mode, shorthand
from textgen_runtime.constraints.schema.backreferences import reads_otherwise
from textgen_runtime.constraints.types import ConstraintError

_ESCAPE = (
    r"\\(?:u[dD][89abAB]{0}{{2}}\\u[dD][c-fC-F]{0}{{2}}|x{0}{{2}}|u{0}{{4}}|U{0}{{8}}|[xu]\{{{0}+\}}"
    r"|[pP](?:\{{[^}}]*\}}|[CLMNPSZ])|c[A-Za-z]|[0-3][0-7]{{0,2}}|[4-7][0-7]?|[^c]|(?=c))"
).format("[0-9a-fA-F]")
_MEMBER = rf"\\c[0-9_]|{_ESCAPE}|."
_RANGE = re.compile(rf"({_MEMBER})(?:-({_MEMBER}))?", re.DOTALL)
_QUANTIFIER = re.compile(r"[*+?]|\{[0-9]+(?:,[0-9]*)?\}")
_FLAGS = re.compile(r"\(\?([a-zA-Z]*)(?:-([a-zA-Z]+))?[:)]")
_CLASS = r"\[(?:\\.|[^]\\])*\]"
_PIECE = re.compile(
    rf"\\[1-9][0-9]*|{_ESCAPE}|{_CLASS}|{_FLAGS.pattern}|\(\?(?:<?[=!]|P?<)?|{_QUANTIFIER.pattern}"
    r"|\{,[0-9]|.",  # {,3} is a count to Python and text to JavaScript, so it is left to be refused
    re.DOTALL,
)
_SET = re.compile(r"\\(?:[dDsSwW]|[pP].+)")
_MAY_BE_BARE = re.compile(r"\(\?(?:[=!]|:[()])")
_NAMED = ("(?<", "(?P<")
_CONTROLS = {"b": 8, "t": 9, "n": 10, "v": 11, "f": 12, "r": 13}
_NEVER = r"[^\s\S]"
_RESPELLED = {
    "{": r"\{",
    "}": r"\}",
    "]": r"\]",
    "[": "[z-a]",  # it is never closed, and must stay malformed whatever is written after it
    "(?P<": "(?<",
    ".": r"[^\n\r\u2028\u2029]",
    r"\A": "^",
    r"\Z": "$",
    r"\z": "$",
}
_UNDER_FLAG = {("s", "."): r"[\s\S]", ("m", r"\A"): r"\A", ("m", r"\Z"): r"\z", ("m", r"\z"): r"\z"}


def strict(pattern: str, edge: str = r"\b", no_edge: str = r"\B") -> str:
    """The same pattern, with `edge` and `no_edge` for its `\\b` and `\\B`."""
    if re.match(r"\(\?[a-z]*x", pattern):  # a comment may hold a bracket
        pattern = re.sub(rf"(\\.|{_CLASS})|#.*", r"\1", pattern)
    pieces = [piece[0] for piece in _PIECE.finditer(pattern)]
    if pieces[-1:] == ["\\"]:  # it escapes nothing
        return pattern
    if reads_otherwise(pieces):
        raise ConstraintError(
            f"the pattern {pattern[:200]!r} has a backreference that cannot be checked as JavaScript reads it: "
            "refer only to a group that is sure to have matched in the same round, and not within one lookbehind"
        )
    groups = sum(piece in ("(", *_NAMED) for piece in pieces)
    respelled = _RESPELLED | {r"\b": edge, r"\B": no_edge}
    if any(piece in _NAMED for piece in pieces):
        respelled[r"\k"] = r"\k"

    written: list[str] = []
    opened: list[tuple[int, set[str]]] = []  # where each open group starts, and the flags outside it
    flags: set[str] = set()
    for piece, following in pairwise([*pieces, ""]):
        if piece[0] == "(" and piece[-1] != ")":
            opened.append((len(written), flags))
        if switch := _FLAGS.fullmatch(piece):
            flags = (flags | set(switch[1])) - set(switch[2] or "")
        flagged = next((_UNDER_FLAG[flag, piece] for flag in flags if (flag, piece) in _UNDER_FLAG), None)
        written.append(flagged or respelled.get(piece) or _piece(piece, groups, flags))
        if piece == ")" and opened:
            first, flags = opened.pop()
            # The library will not repeat a lookahead or an empty group, but it will repeat an alternation.
            if _QUANTIFIER.fullmatch(following) and _MAY_BE_BARE.match("".join(written[first : first + 2])):
                written[first] = "(?:" + written[first]
                written[-1] += f"|{_NEVER})"
    return "".join(written)


def _piece(piece: str, groups: int, flags: set[str]) -> str:
    if piece[0] == "[":
        return _class(piece[1:-1], flags)
    if _SET.fullmatch(piece):
        return _class(piece, flags)
    if piece[0] != "\\":
        return piece
    if re.fullmatch(r"\\[1-9][0-9]{0,5}", piece) and int(piece[1:]) <= groups:
        return piece
    if octal := re.fullmatch(r"(\\(?:[1-3][0-7]{0,2}|[4-7][0-7]?|[89]))([0-9]*)", piece):
        return _character(_code(octal[1])) + octal[2]
    return _character(_code(piece))


def _class(body: str, flags: set[str]) -> str:
    negated = body.startswith("^")
    members = "".join(_range(first, last, flags) for first, last in _RANGE.findall(body[negated:]))
    if not members:
        return r"[\s\S]" if negated else _NEVER
    return f"[{'^' * negated}{members}]"


def _range(first: str, last: str, flags: set[str]) -> str:
    if last and (_SET.fullmatch(first) or _SET.fullmatch(last)):  # [\w-.]
        return "".join(_range(each, "", flags) for each in (first, "-", last))
    if not _SET.fullmatch(first):
        low, high = _code(first), _code(last or first)
        return _spans(ranges([(low, high)]).ranges if low <= high <= 0x10FFFF else [(low, high)])
    if first[1] in "pP":
        return first
    chars = shorthand(first[1], Mode(frozenset(), ecma=True))
    if first == r"\W" and "i" in flags:  # the long s and the Kelvin sign would bring s and k with them
        chars = ~(~chars | one_of("\u017f\u212a"))
    return _spans(chars.ranges)


def _spans(spans: Iterable[Range]) -> str:
    return "".join("-".join(map(_character, dict.fromkeys(span))) for span in spans)


def _code(character: str) -> int:
    """The code point of a character or an escape."""
    if len(character) == 1:
        return ord(character)
    kind, rest = character[1], character[2:]
    if kind in "01234567":
        return int(character[1:], 8)
    if not rest:
        return _CONTROLS.get(kind, ord(kind))
    if kind == "c":
        return ord(rest) % 32
    if "\\" in rest:
        return ord(bytes.fromhex(rest.replace(r"\u", "")).decode("utf-16-be"))
    return int(rest.strip("{}"), 16)


def _character(code: int) -> str:
    if 0xD800 <= code <= 0xDFFF:  # no answer holds half of a surrogate pair
        return _NEVER
    return rf"\x{code:02x}" if code < 0x100 else rf"\u{{{code:x}}}"
