"""The one regex dialect: Python's, plus what JavaScript users write that Python would refuse.

Only whether the whole answer matches is ever asked, so groups capture nothing and a lazy quantifier is its greedy one.
What depends on the order of backtracking (backreferences, atomic groups) is refused.
"""

from dataclasses import replace

from textgen_runtime.constraints.language.charset import Chars, one_of
from textgen_runtime.constraints.language.cursor import Cursor
from textgen_runtime.constraints.language.expression import (
    END,
    END_OR_LAST_NEWLINE,
    START,
    Expr,
    Look,
    Text,
    alt,
    repeat,
    seq,
)
from textgen_runtime.constraints.regex import classes
from textgen_runtime.constraints.regex.classes import Mode

FLAGS = "aimsux"

_QUANTIFIER = r"[*+?]|\{(?=[0-9,])([0-9]*)(,?)([0-9]*)\}"
_LINE_START = Look(~one_of("\n"), behind=True, negated=True)
_LINE_END = Look(~one_of("\n"), negated=True)
_REFUSED = {
    r"\\(?![1-3][0-7]{2})[1-9]|\\[kg][<{]|\(\?P=": "backreferences are not supported: spell out each alternative",
    r"\(\?>": "atomic groups are not supported: write (?:...)",
    r"\(\?\(": "conditional groups are not supported: write the two cases as alternatives",
    r"\(\?(?:R|[+-]?[0-9]|&|P>)": "a regex cannot recurse: send a grammar",
}
_ANY_REFUSED = "|".join(_REFUSED)


def parse(pattern: str, *, ecma: bool = False) -> Expr:
    return read(Cursor.over("regex", pattern), Mode(frozenset(), ecma))


def read(cursor: Cursor, mode: Mode) -> Expr:
    """The regex that fills the rest of the cursor's span."""
    expr = _alternatives(cursor, mode)
    if cursor.peek():
        raise cursor.error(r"this ) closes nothing: remove it, or write \) for a parenthesis")
    return expr


def literal(text: str, mode: Mode) -> Expr:
    if "i" not in mode.flags:
        return Text(text)
    return seq(*[cases if len(cases := mode.cased(one_of(char))) > 1 else Text(char) for char in text])


def _alternatives(cursor: Cursor, mode: Mode) -> Expr:
    branches: list[list[Expr]] = [[]]
    while True:
        _skip(cursor, mode)
        if cursor.peek() in ("", ")"):
            return alt(*[seq(*branch) for branch in branches])
        if cursor.take(r"\|"):
            branches.append([])
        elif found := cursor.take(rf"\(\?(?!\))([{FLAGS}]*)(?:-([{FLAGS}]+))?\)"):
            mode = _switch(mode, found[1], found[2])
        else:
            branches[-1].append(_quantified(cursor, mode, _atom(cursor, mode)))


def _skip(cursor: Cursor, mode: Mode) -> None:
    cursor.take(r"(?:[ \t-\r]+|#.*|\(\?#[^)]*\))*+" if "x" in mode.flags else r"(?:\(\?#[^)]*\))*+")


def _switch(mode: Mode, on: str, off: str | None) -> Mode:
    return replace(mode, flags=(mode.flags | set(on)) - set(off or "") - ({"u"} if "a" in on else set()))


def _quantified(cursor: Cursor, mode: Mode, atom: Expr) -> Expr:
    _skip(cursor, mode)
    found = cursor.take(_QUANTIFIER)
    if not found:
        return atom
    if cursor.peek() == "+":
        raise cursor.error("possessive quantifiers are not supported: drop the last +", found.start())
    cursor.take(r"\?")
    return repeat(atom, *cursor.bounds(found))


def _atom(cursor: Cursor, mode: Mode) -> Expr:
    start = cursor.at
    # The last letter of a run is left for the next round, since a quantifier may follow it.
    if run := cursor.take(r"\w+(?=\w)"):
        return literal(run[0], mode)
    if cursor.sees(_ANY_REFUSED):
        raise cursor.error(next(message for pattern, message in _REFUSED.items() if cursor.sees(pattern)))
    if cursor.sees(_QUANTIFIER):
        raise cursor.error(f"there is nothing to repeat here: write \\{cursor.peek()} for the character itself")
    match cursor.pop():
        case "(":
            return _group(cursor, mode)
        case "[":
            return classes.bracketed(cursor, mode)
        case ".":
            return classes.dot(mode)
        case "^":
            return _LINE_START if "m" in mode.flags else START
        case "$" if "m" in mode.flags:
            return _LINE_END
        case "$":
            return END if mode.ecma else END_OR_LAST_NEWLINE
        case "\\" if anchor := cursor.take("[AZz]"):
            return START if anchor[0] == "A" else END
        case "\\" if boundary := cursor.take("[bB]"):
            word, differs = classes.shorthand("w", mode), boundary[0] == "b"
            after_word = seq(Look(word, behind=True), Look(word, negated=differs))
            return alt(after_word, seq(Look(word, behind=True, negated=True), Look(word, negated=not differs)))
        case "\\":
            escaped = classes.escape(cursor, mode)
            return escaped if isinstance(escaped, Chars) else literal(cursor.character(escaped, start), mode)
        case char:
            return literal(char, mode)


def _group(cursor: Cursor, mode: Mode) -> Expr:
    start = cursor.at - 1
    if look := cursor.take(r"\?(<?)([=!])"):
        pass
    elif flags := cursor.take(rf"\?([{FLAGS}]*)(?:-([{FLAGS}]+))?:"):
        mode = _switch(mode, flags[1], flags[2])
    elif not cursor.take(r"\?P?<[\w$]+>") and cursor.peek() == "?":
        raise cursor.error(
            f"this is no known kind of group: use (...), (?:...), (?P<name>...), a lookaround, or the flags {FLAGS}",
            start,
        )
    with cursor.nested():
        body = _alternatives(cursor, mode)
    if not cursor.take(r"\)"):
        raise cursor.error(r"this group is never closed: add ), or write \( for a parenthesis", start)
    return Look(body, behind=bool(look[1]), negated=look[2] == "!") if look else body
