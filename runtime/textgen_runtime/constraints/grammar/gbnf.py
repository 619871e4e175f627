"""Reads GBNF, as llama.cpp and xgrammar document it."""

from textgen_runtime.constraints.grammar.definitions import Definitions
from textgen_runtime.constraints.language import Language
from textgen_runtime.constraints.language.charset import ANY, Chars, ranges
from textgen_runtime.constraints.language.cursor import CONTROL_ESCAPES, Cursor
from textgen_runtime.constraints.language.expression import Expr, Text, alt, repeat, seq

_NAME = r"[\w-]++(?:\.[\w-]++)*+"
_HEAD = rf"({_NAME})\s*+::="
_QUANTIFIER = r"[*+?]|\{\s*+(?=[0-9,])([0-9]*+)\s*+(?:(,)\s*+(?:([0-9]++)|-1)?\s*+)?\}"
_CONTROLS = {"0": 0, **CONTROL_ESCAPES}
_MACRO = r"(?:TagDispatch|TokenTagDispatch|Token|ExcludeToken|Regex|Substring)\("


def read(cursor: Cursor) -> Language:
    return _Reader(cursor).grammar()


class _Reader:
    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._definitions = Definitions(cursor, start="root", assign=" ::=", comment="#")

    def grammar(self) -> Language:
        cursor, definitions = self._cursor, self._definitions
        definitions.skip()
        while cursor.peek():
            head = cursor.take(_HEAD)
            if not head:
                raise definitions.unexpected(
                    'a GBNF rule, `name ::= ...`, made of "text", [classes], names and (groups)'
                )
            definitions.skip()
            if head[1] == "root" and (not cursor.peek() or cursor.sees(_HEAD)):
                raise cursor.error("`root` is empty: say what the answer is", head.start())
            definitions.define(head[1], self._alternatives(), head.start())
            # xgrammar's (= ...) tells its compiler what follows the rule. It is no part of the language.
            if cursor.take(r"\(="):
                self._group(cursor.at - 2)
                definitions.skip()
        definitions.require_complete({})
        return definitions.language()

    def _alternatives(self) -> Expr:
        cursor = self._cursor
        branches: list[list[Expr]] = [[]]
        while True:
            self._definitions.skip()
            if cursor.take(r"\|"):
                branches.append([])
            elif (atom := self._atom()) is not None:
                branches[-1].append(self._quantified(atom))
            else:
                return alt(*[seq(*branch) for branch in branches])

    def _quantified(self, atom: Expr) -> Expr:
        cursor = self._cursor
        self._definitions.skip()
        if found := cursor.take(_QUANTIFIER):
            atom = repeat(atom, *cursor.bounds(found))
        if cursor.sees(r"\s*+[*+?{]"):
            raise cursor.error("an item takes one of *, +, ?, {n}, {n,} and {n,m}: for two, use parentheses")
        return atom

    def _atom(self) -> Expr | None:
        cursor, start = self._cursor, self._cursor.at
        if cursor.sees(_MACRO):
            raise cursor.error("xgrammar's macros are not supported: write plain rules")
        if not cursor.sees(_HEAD) and (name := cursor.take(_NAME)):
            return self._definitions.use(name[0], start)
        if cursor.take(r"\((?!=)"):
            return self._group(start)
        if cursor.take(r"\["):
            return self._class(start)
        if cursor.take(r"\."):
            return ANY
        if not cursor.take('"'):
            return None
        text = ""
        while not cursor.take('"'):
            at, plain = cursor.at, cursor.take(r'[^"\\]+')
            text += plain[0] if plain else cursor.character(self._code('string is never closed: add "', start), at)
        return Text(text)

    def _group(self, start: int) -> Expr:
        cursor = self._cursor
        with cursor.nested():
            body = self._alternatives()
        if cursor.take(r"\)"):
            return body
        if cursor.peek() and not cursor.sees(_HEAD):
            raise self._definitions.unexpected('"text", a [class], a name, | or )')
        raise cursor.error("this group is never closed: add )", start)

    def _class(self, start: int) -> Chars:
        cursor, unclosed = self._cursor, "class is never closed: add ]"
        negated = cursor.take(r"\^")
        spans = []
        while not cursor.take(r"\]"):
            at = cursor.at
            low = self._code(unclosed, start)
            high = self._code(unclosed, start) if cursor.take(r"-(?!\])") else low
            if low > high:
                raise cursor.error("this range runs backwards: swap its ends, or put the hyphen last", at)
            spans.append((low, high))
        return ~ranges(spans) if negated else ranges(spans)

    def _code(self, unclosed: str, start: int) -> int:
        cursor = self._cursor
        escaped = cursor.take(r"\\")
        if escaped and (code := cursor.code_point()) is not None:
            return code
        char = cursor.pop()
        if not char:
            raise cursor.error(f"this {unclosed}", start)
        if not (escaped and char.isascii() and char.isalnum()):
            return ord(char)
        if char not in _CONTROLS:
            raise cursor.error(
                rf"GBNF has no escape \{char}: spell a class out, as in [0-9], or write \\ for a backslash",
                escaped.start(),
            )
        return _CONTROLS[char]
