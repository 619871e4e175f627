"""What llguidance adds to Lark, where it describes a set of texts: `&`, `~`, lazy rules and substrings.

The first three are lookarounds that see only the terminal's own text. Each is turned into an automaton here, so that
nothing later needs to know of them.
"""

import json
import re

from textgen_runtime.constraints.grammar.definitions import Definitions
from textgen_runtime.constraints.language.automaton import Budget, TooLarge, determinize
from textgen_runtime.constraints.language.charset import ANY
from textgen_runtime.constraints.language.cursor import Cursor
from textgen_runtime.constraints.language.expression import ANYTHING, EMPTY, END, Expr, Look, Text, alt, reachable, seq

MAX_STATES = 2000


class Extensions:
    def __init__(self, cursor: Cursor, definitions: Definitions) -> None:
        self._cursor = cursor
        self._definitions = definitions
        self._pending: dict[str, int] = {}

    def both(self, parts: list[Expr], at: int) -> Expr:
        return self._isolate(seq(*[Look(seq(part, END)) for part in parts[1:]], parts[0]), at)

    def complement(self, expr: Expr, at: int) -> Expr:
        return self._isolate(seq(Look(seq(expr, END), negated=True), ANYTHING), at)

    def shortest(self, expr: Expr, at: int) -> Expr:
        return self._isolate(seq(Look(seq(expr, ANY), negated=True), expr), at)

    def substring(self, at: int) -> Expr:
        """After `%regex`: any run of consecutive chunks."""
        match list(self.json_object().items()):
            case [("substring_chunks", list(chunks))] if all(isinstance(chunk, str) for chunk in chunks):
                pass
            case [("substring_words", str(text))]:
                chunks = re.findall(r"\w+|\s+|[^\w\s]+", text)
            case [("substring_chars", str(text))]:
                chunks = list(text)
            case _:
                raise self._cursor.error(
                    '%regex takes one of "substring_chunks" (a list of strings), "substring_words" and '
                    '"substring_chars" (a string)',
                    at,
                )
        tails: list[Expr] = [EMPTY]
        for chunk in reversed(chunks):
            text = "".join(self._cursor.character(ord(char), at) for char in chunk)
            tails.append(self._define(alt(EMPTY, seq(Text(text), tails[-1])), at))
        return alt(*tails)

    def json_object(self) -> dict[str, object]:
        self._definitions.skip()
        try:
            value, end = json.JSONDecoder().raw_decode(self._cursor.text, self._cursor.at)
        except (ValueError, RecursionError):
            value = None
        if not isinstance(value, dict):
            raise self._cursor.error("expected a JSON object")
        self._cursor.at = end
        return value

    def resolve(self) -> None:
        """Build the automata, inner ones first, now that every name is defined."""
        rules, budget = self._definitions.rules, Budget()
        needs = {name: reachable(rules[name], rules).keys() & self._pending for name in self._pending}
        for name in sorted(needs, key=lambda name: len(needs[name])):
            try:
                if name in needs[name]:
                    raise TooLarge
                rules[name], states = determinize(rules[name], rules, f"{name} ", MAX_STATES, budget)
            except TooLarge:
                raise self._cursor.error(
                    f"&, ~, lazy and suffix need terminals that do not recurse and fit an automaton of {MAX_STATES:,} "
                    "states: simplify this one, or use smaller counts",
                    self._pending[name],
                ) from None
            rules.update(states)

    def _isolate(self, expr: Expr, at: int) -> Expr:
        self._pending[self._next_name()] = at
        return self._define(expr, at)

    def _define(self, expr: Expr, at: int) -> Expr:
        return self._definitions.define(self._next_name(), expr, at)

    def _next_name(self) -> str:
        return f"(terminal {len(self._definitions.rules)})"
