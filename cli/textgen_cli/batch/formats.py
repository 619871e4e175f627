"""How a row and its result are written: as JSON Lines, CSV or TSV, by the output's name."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import msgspec

from textgen_cli.batch.rows import Result, Row, as_text
from textgen_cli.console import UserError, say

_RESULT = ("text", "finish_reason", "error")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


class Format(Protocol):
    header: bytes

    def record(self, row: Row, result: Result) -> bytes: ...

    def reread(self, path: Path) -> Iterator[bytes | None]:
        """Each record of a finished output; None for one that holds an error."""


def format_for(path: Path, columns: list[str]) -> Format:
    renamed = {}
    for column in columns:
        renamed[column] = column
        if column in _RESULT:
            while renamed[column] in columns:
                renamed[column] = f"input_{renamed[column]}"
            say(f"The input's column {column} is {renamed[column]} in the output.")
    match path.suffix.lower():
        case ".jsonl" | ".ndjson":
            return _JsonLines(renamed)
        case ".csv":
            return _Table(renamed, ",")
        case ".tsv":
            return _Table(renamed, "\t")
    raise UserError(f"{path}: the output's name must end in .jsonl, .csv or .tsv")


class _JsonLines:
    header = b""

    def __init__(self, renamed: dict[str, str]) -> None:
        self._renamed = renamed

    def record(self, row: Row, result: Result) -> bytes:
        values = {self._renamed[column]: value for column, value in row.values.items()}
        return msgspec.json.encode({**values, **{name: getattr(result, name) for name in _RESULT}}) + b"\n"

    def reread(self, path: Path) -> Iterator[bytes | None]:
        with path.open("rb") as file:
            for line in file:
                yield None if msgspec.json.decode(line, type=Result).error else line


class _Table:
    def __init__(self, renamed: dict[str, str], delimiter: str) -> None:
        self._columns = list(renamed)
        self._delimiter = delimiter
        # Without the mark, Excel reads UTF-8 in the machine's legacy encoding.
        self.header = "\ufeff".encode() + self._line([*renamed.values(), *_RESULT])

    def record(self, row: Row, result: Result) -> bytes:
        given = [as_text(row.values.get(column, "")) for column in self._columns]
        return self._line([*given, *(_inert(getattr(result, name) or "") for name in _RESULT)])

    def reread(self, path: Path) -> Iterator[bytes | None]:
        csv.field_size_limit(2**31 - 1)
        with path.open(encoding="utf-8-sig", newline="") as file:
            records = csv.reader(file, delimiter=self._delimiter)
            next(records)
            for cells in records:
                yield None if cells[-1] else self._line(cells)

    def _line(self, cells: list[str]) -> bytes:
        line = io.StringIO()
        # All quoted, so that a spreadsheet which expects another delimiter cannot begin a cell inside a reply.
        csv.writer(line, delimiter=self._delimiter, quoting=csv.QUOTE_ALL).writerow(cells)
        return line.getvalue().encode()


def _inert(text: str) -> str:
    """A spreadsheet runs a cell that begins like a formula, quoted or not."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
