"""A prompt with placeholders for a row's columns."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

from textgen_cli.batch.rows import Ask, Result
from textgen_cli.batch.values import Value, as_text
from textgen_cli.console import UserError

# Braces around anything else, such as an example in JSON, are only text. {{name}} gives {name}.
_PLACEHOLDER = re.compile(r'\{(\{[^{}"\n]+\})\}|\{([^{}"\n]+)\}')


class Template:
    def __init__(self, text: str) -> None:
        self._text = text
        self.names = list(dict.fromkeys(name for _, name in _PLACEHOLDER.findall(text) if name))
        if not self.names:
            raise UserError("--template names no column, so every row would be the same: write one as in '{review}'")

    def bind(self, columns: Iterable[str]) -> dict[str, str] | None:
        """The column for each name, or None if one has none. Case and spacing count only between alike columns."""
        exact = list(columns)
        alike = {_folded(column): column for column in reversed(exact)}
        bound = {name: name if name in exact else alike.get(_folded(name), "") for name in self.names}
        return bound if all(bound.values()) else None

    def fill(self, values: Mapping[str, Value], bound: Mapping[str, str], where: str) -> Ask | Result:
        if missing := [column for column in bound.values() if column not in values]:
            return Result.bad_row(f"{where} has no {missing[0]}")
        texts = {name: as_text(values[column]) for name, column in bound.items()}
        if not any(text.strip() for text in texts.values()):
            return Result.bad_row(f"{where} has nothing in {', '.join(bound.values())}")
        return Ask.prompt(_PLACEHOLDER.sub(lambda match: match[1] or texts[match[2]], self._text))


def _folded(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()
