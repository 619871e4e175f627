"""JSON Lines: of prompts, of conversations, of rows for a template, or in OpenAI's batch format."""

from collections.abc import Iterator

import msgspec
from msgspec import Raw

from textgen_cli.batch.records import Records
from textgen_cli.batch.rows import Result, Row
from textgen_cli.batch.template import Template
from textgen_cli.batch.text_file import TextFile
from textgen_cli.batch.values import Value, from_json
from textgen_cli.console import UserError

_MAX_COLUMNS = 10_000

_decode = msgspec.json.Decoder(dict[str, Raw] | str).decode


class JsonLines:
    def __init__(self, file: TextFile, template: Template | None) -> None:
        self._file = file
        columns: dict[str, None] = {}
        self.count = 0
        first_fault = None
        readable = False
        for line, text in self._lines():
            values, fault = _values(text, line)
            columns.update(dict.fromkeys(values))
            self.count += 1
            first_fault, readable = first_fault or fault, readable or not fault
            if len(columns) > _MAX_COLUMNS:
                cause = f"{file.name} has more than {_MAX_COLUMNS} different keys"
                raise UserError(f"{cause}: its rows should share their keys")
        self.columns = list(columns)
        if not self.count:
            raise UserError(f"{file.name} has no rows")
        if not readable:
            raise UserError(f"{file.name} is not JSON Lines, which has one object on each line: {first_fault}")
        self._records = Records(file.name, self.columns, template)

    def __iter__(self) -> Iterator[Row]:
        for line, text in self._lines():
            values, fault = _values(text, line)
            yield Row(values, Result.bad_row(fault) if fault else self._records.ask(values, f"line {line}"))

    def _lines(self) -> Iterator[tuple[int, str]]:
        return ((line, text.strip()) for line, text in enumerate(self._file.lines(), 1) if text.strip())


def _values(text: str, line: int) -> tuple[dict[str, Value], str | None]:
    """A line that cannot be read is kept whole, under `input`."""
    try:
        found = _decode(text)
        if isinstance(found, str):
            return {"prompt": found}, None
        return {key: from_json(raw) for key, raw in found.items()}, None
    except (msgspec.DecodeError, RecursionError) as error:
        return {"input": text}, f"line {line} is not a JSON object or string: {error}"
