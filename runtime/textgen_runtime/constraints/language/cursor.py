"""A position in a regex or grammar that is being read, so that every error can point at its cause."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from textgen_runtime.constraints.types import ConstraintError

MAX_CHARACTERS = 1_000_000
MAX_DEPTH = 100
MAX_COUNT = 1_000_000

CONTROL_ESCAPES = {"a": 7, "b": 8, "t": 9, "n": 10, "v": 11, "f": 12, "r": 13, "e": 27}
_SYMBOLS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


@dataclass(slots=True)
class Cursor:
    subject: str
    text: str
    at: int
    end: int
    depth: int = 0

    @classmethod
    def over(cls, subject: str, text: str) -> "Cursor":
        if len(text) > MAX_CHARACTERS:
            raise ConstraintError(
                f"the {subject} has {len(text):,} characters and the limit is {MAX_CHARACTERS:,}: shorten it"
            )
        cursor = cls(subject, text, 0, len(text))
        if half := re.search(r"[\ud800-\udfff]", text):
            raise cursor.error("this is half of a surrogate pair: send the whole character", half.start())
        return cursor

    def peek(self) -> str:
        return self.text[self.at] if self.at < self.end else ""

    def pop(self) -> str:
        char = self.peek()
        self.at += len(char)
        return char

    def sees(self, pattern: str) -> re.Match[str] | None:
        return re.compile(pattern).match(self.text, self.at, self.end)

    def take(self, pattern: str) -> re.Match[str] | None:
        if found := self.sees(pattern):
            self.at = found.end()
        return found

    @contextmanager
    def nested(self) -> Iterator[None]:
        if self.depth == MAX_DEPTH:
            raise self.error(f"groups are nested more than {MAX_DEPTH} deep: flatten them")
        self.depth += 1
        yield
        self.depth -= 1

    def bounds(self, quantifier: re.Match[str]) -> tuple[int, int | None]:
        """The two counts of *, + or ?, or of a match whose groups are the first count, a separator and the second."""
        if quantifier[0] in _SYMBOLS:
            return _SYMBOLS[quantifier[0]]
        (least, separator, second), at = quantifier.groups(), quantifier.start()
        most = second if separator else least
        for digits in (least, most or ""):
            if len(digits) > 20 or int(digits or 0) > MAX_COUNT:
                raise self.error(f"a repeat may count up to {MAX_COUNT:,}: use a smaller count, or * or +", at)
        low, high = int(least or 0), int(most) if most else None
        if high is not None and low > high:
            raise self.error(f"a repeat cannot be at least {low} and at most {high}: put the smaller count first", at)
        return low, high

    def code_point(self) -> int | None:
        """After a backslash: the numeric escapes that every notation shares."""
        if pair := self.take(r"u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})"):
            return ord(bytes.fromhex(pair[1] + pair[2]).decode("utf-16-be"))
        start = self.at - 1
        if found := self.take(r"x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[xu]\{[0-9a-fA-F]{1,8}\}"):
            code = int(found[0][1:].strip("{}"), 16)
            if code > 0x10FFFF:
                raise self.error("Unicode ends at U+10FFFF: use a smaller number", start)
            return code
        if self.sees("[xuU]"):
            raise self.error(r"this escape lacks hex digits: write \xHH, \uHHHH or \UHHHHHHHH", start)
        return None

    def character(self, code: int, at: int) -> str:
        if 0xD800 <= code <= 0xDFFF:
            raise self.error(r"this is half of a surrogate pair: write the whole character, as \UHHHHHHHH", at)
        return chr(code)

    def line(self, at: int) -> int:
        return self.text.count("\n", 0, at) + 1

    def error(self, message: str, at: int | None = None) -> ConstraintError:
        at = self.at if at is None else at
        column = at - self.text.rfind("\n", 0, at)
        position = f"line {self.line(at)}, column {column}" if "\n" in self.text else f"column {column}"
        excerpt = self.text[at : at + 24].split("\n")[0].encode(errors="backslashreplace").decode()
        near = f"at `{excerpt}`" if excerpt else "at its end"
        return ConstraintError(f"{self.subject}, {position}, {near}: {message}")
