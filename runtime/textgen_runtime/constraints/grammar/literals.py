"""Lark's "strings", "a".."z" ranges and /regexes/."""

from dataclasses import replace

from textgen_runtime.constraints.language.charset import between
from textgen_runtime.constraints.language.cursor import Cursor
from textgen_runtime.constraints.language.expression import Expr
from textgen_runtime.constraints.language.lowering import unanchored
from textgen_runtime.constraints.regex import syntax
from textgen_runtime.constraints.regex.classes import Mode

_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "\\": "\\", '"': '"'}


def read_literal(cursor: Cursor) -> Expr | None:
    start = cursor.at
    if cursor.peek() == "/":
        return _regex(cursor)
    if not cursor.sees("[\"']"):
        return None
    text = _string(cursor)
    if not cursor.take(r"\s*+\.\.\s*+(?=[\"'])"):
        return syntax.literal(text, Mode(frozenset("i" if cursor.take(r"i(?![\w-])") else "")))
    last = _string(cursor)
    if len(text) != 1 or len(last) != 1 or text > last:
        raise cursor.error('a range goes from one character up to another, as in "a".."z"', start)
    return between(text, last)


def _string(cursor: Cursor) -> str:
    start, quote, text = cursor.at, cursor.pop(), ""
    while not cursor.take(quote):
        at = cursor.at
        if plain := cursor.take(rf"[^{quote}\\\n]+"):
            text += plain[0]
        elif not cursor.take(r"\\(?=.)"):
            raise cursor.error(
                rf"this string is not closed on its line: add {quote}, and write a line break as \n", start
            )
        elif (code := cursor.code_point()) is not None:
            text += cursor.character(code, at)
        else:
            char = cursor.pop()
            text += char if char == quote else _ESCAPES.get(char, "\\" + char)  # Lark keeps any other backslash
    return text


def _regex(cursor: Cursor) -> Expr:
    found = cursor.take(r"(?s)/((?:[^/\\]|\\.)++)/([imslux]++(?![\w-]))?")
    if not found:
        raise cursor.error("this regex is never closed: add /")
    inner = replace(cursor, at=found.start(1), end=found.end(1))
    # In a terminal, ^ and $ at the very ends can only be meant as the ends of the terminal.
    return unanchored(syntax.read(inner, Mode(frozenset(found[2] or ""))))
