"""How a row and its result are appended to a file."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import msgspec
from msgspec import Raw, Struct, structs

from textgen_cli.batch.columns import Columns
from textgen_cli.batch.rows import Exchange, Result, Row
from textgen_cli.batch.values import NULL, Value, as_json, as_text, json_line

FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


class Format(Protocol):
    header: bytes

    def record(self, number: int, row: Row, result: Result) -> bytes: ...

    def reread(self, path: Path) -> Iterator[bytes | None]:
        """Yields each record of the file, or None for one that holds an error."""


class _Outcome(Struct):
    error: object = None


class _Lines:
    header = b""

    def reread(self, path: Path) -> Iterator[bytes | None]:
        with path.open("rb") as file:
            for line in file:
                yield None if msgspec.json.decode(line, type=_Outcome).error else line


class JsonLines(_Lines):
    def __init__(self, columns: Columns) -> None:
        self._columns = columns

    def record(self, number: int, row: Row, result: Result) -> bytes:
        columns = self._columns
        values = {columns.inputs[name]: value for name, value in row.values.items()}
        values.update(zip((column.name for column in columns.results), columns.of_result(result), strict=True))
        return _one_line({name: as_json(value) for name, value in values.items()})


class Results(_Lines):
    """The results alone, from which a workbook or a Parquet file is written at the end."""

    def record(self, number: int, row: Row, result: Result) -> bytes:
        return json_line(structs.replace(result, exchange=None))


class OpenAi(_Lines):
    """OpenAI's batch output. Every failed row has an `error`, also where it has a `response`."""

    def record(self, number: int, row: Row, result: Result) -> bytes:
        return _one_line(
            {
                "id": f"batch_req_{number}",
                "custom_id": as_json(row.values.get("custom_id", NULL)),
                "response": result.exchange and _response(result.exchange),
                "error": result.error and {"code": result.cause, "message": result.error},
            }
        )


def _response(exchange: Exchange) -> dict[str, object]:
    body: object
    try:
        body = msgspec.json.decode(exchange.body, type=Raw)
    except msgspec.DecodeError:
        body = None  # The error quotes it.
    return {"status_code": exchange.status, "request_id": exchange.request_id, "body": body}


def _one_line(record: dict[str, object]) -> bytes:
    """JSON that is copied as it came may be indented. A line break in it can only be such spacing."""
    return json_line(record)[:-1].replace(b"\n", b"").replace(b"\r", b"") + b"\n"


class Table:
    def __init__(self, columns: Columns, delimiter: str, *, from_table: bool) -> None:
        """With `from_table`, the input's cells are copied exactly: they are no more a formula than they were."""
        self._columns = columns
        self._delimiter = delimiter
        self._copy = as_text if from_table else _inert
        names = [*map(self._copy, columns.inputs.values()), *(_inert(column.name) for column in columns.results)]
        # Without the mark, Excel reads UTF-8 in the machine's legacy encoding.
        self.header = "\ufeff".encode() + self._line(names)

    def record(self, number: int, row: Row, result: Result) -> bytes:
        given = map(self._copy, self._columns.of_input(row))
        return self._line([*given, *map(_inert, self._columns.of_result(result))])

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


def _inert(value: Value) -> str:
    """A spreadsheet runs a cell that begins like a formula, quoted or not."""
    text = as_text(value)
    return f"'{text}" if isinstance(value, str) and FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
