"""Collects a grammar's rules as they are read, and refuses a set of them that cannot be meant."""

import difflib
import re

from textgen_runtime.constraints.grammar.simplify import simplify
from textgen_runtime.constraints.language import Language
from textgen_runtime.constraints.language.cursor import Cursor
from textgen_runtime.constraints.language.expression import EMPTY, Expr, Ref, references, seq
from textgen_runtime.constraints.language.lowering import productive
from textgen_runtime.constraints.types import ConstraintError

MAX_RULES = 20_000


class Definitions:
    def __init__(self, cursor: Cursor, start: str, assign: str, comment: str) -> None:
        """`assign` is what follows a rule's name in this notation, and `comment` a pattern for what opens a comment."""
        self.rules: dict[str, Expr] = {}
        self._cursor = cursor
        self._start = start
        self._assign = assign
        self._comment = comment
        self._defined: dict[str, int] = {}
        self._used: dict[str, int] = {}
        self._commented_out: dict[str, int] = {}
        self._one_line = "\n" not in cursor.text.strip()

    def skip(self) -> None:
        """Pass over space and comments. Line breaks mean nothing, so rules that were pasted onto one line work."""
        while found := self._cursor.take(rf"\s++|\\[ \t]*\r?\n|(?:{self._comment})([^\r\n]*)"):
            for swallowed in re.finditer(rf"(?<![\w-])([\w-]++)\s*{self._assign.strip()}|%ignore", found[1] or ""):
                self._commented_out.setdefault(swallowed[1], found.start())
                if self._one_line and not swallowed[1]:
                    raise self._swallowed("%ignore", found.start())

    def unexpected(self, wanted: str) -> ConstraintError:
        if self._cursor.sees(r"\\[nr]"):
            return self._cursor.error(
                "the rules are on one line, with a backslash and a letter where a line break belongs: "
                "send real line breaks, escaped only once in JSON"
            )
        if self._cursor.sees("```"):
            return self._cursor.error("this is a Markdown fence: send the grammar alone")
        if self._cursor.sees(r"!?<\S+>"):
            return self._cursor.error(
                "special tokens and names in angle brackets are not supported: quote the text, or use a plain name"
            )
        return self._cursor.error(f"expected {wanted}")

    def claim(self, name: str, at: int) -> None:
        if name in self._defined:
            raise self._cursor.error(
                f"`{name}` is defined twice, first on line {self._cursor.line(self._defined[name])}: "
                "join the two with |, or rename one",
                at,
            )
        if len(self._defined) == MAX_RULES:
            raise self._cursor.error(f"a grammar may have {MAX_RULES:,} rules: use fewer", at)
        self._defined[name] = at

    def define(self, name: str, body: Expr, at: int) -> Ref:
        self.claim(name, at)
        self.rules[name] = body
        return Ref(name)

    def use(self, name: str, at: int) -> Ref:
        self._used.setdefault(name, at)
        return Ref(name)

    def require_complete(self, hints: dict[str, str]) -> None:
        """Every rule that is needed exists. `hints` has a better remedy than "define it" for some names."""
        for name in (self._start, *self._used):
            if name in self.rules:
                continue
            if name in self._commented_out:
                raise self._swallowed(name, self._commented_out[name])
            if name in self._used:
                close = difflib.get_close_matches(name[:100], self.rules, 1)
                remedy = f"did you mean `{close[0]}`?" if close else "define it, or put it in quotes if it is text"
                raise self._cursor.error(f"`{name}` is not defined: {hints.get(name, remedy)}", self._used[name])
            problem = f"has no rule named `{name}`" if self._defined else "is empty"
            raise ConstraintError(
                f"the grammar {problem}: say what the whole answer is, with `{name}{self._assign} ...`"
            )

    def language(self, before: Expr = EMPTY) -> Language:
        language = Language("the grammar", *simplify(seq(before, Ref(self._start)), self.rules))
        if language.is_empty:
            raise self._unsatisfiable()
        return language

    def _swallowed(self, name: str, at: int) -> ConstraintError:
        return self._cursor.error(
            f"this comment runs to the end of its line and swallows `{name}`, as happens when rules are pasted onto "
            "one line: put each rule on a line of its own, or remove the comment",
            at,
        )

    def _unsatisfiable(self) -> ConstraintError:
        alive = productive(self.rules)
        name, visited = self._start, set()
        while name not in visited:
            visited.add(name)
            dead = [used for used in references(self.rules[name]) if used not in alive]
            if not dead:
                cause = "holds an empty class, or conditions that contradict each other: correct it"
                break
            name = dead[0]
        else:
            cause = "recurses with no base case: give it an alternative that ends"
        return self._cursor.error(
            f"no text satisfies the grammar, because `{name}` {cause}", self._defined.get(name, 0)
        )
