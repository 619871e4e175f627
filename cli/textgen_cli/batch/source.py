"""Opens the input as whichever kind it is."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from textgen_cli.batch import parquet
from textgen_cli.batch.json_lines import JsonLines
from textgen_cli.batch.rows import Source
from textgen_cli.batch.table import Table
from textgen_cli.batch.template import Template
from textgen_cli.batch.text_file import TextFile
from textgen_cli.console import UserError

STANDARD_STREAM = Path("-")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_ZIP, _PARQUET = b"PK\x03\x04", b"PAR1"
_NOT_READ = {
    b"\xd0\xcf\x11\xe0": "an .xls workbook, or one with a password: save it as .xlsx, with none",
    b"\x1f\x8b": "compressed: unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed: unpack it first",
    b"ARROW1": "an Arrow file: save it as Parquet",
}


@contextmanager
def rereadable(path: Path) -> Iterator[Path]:
    """Gives a path that can be read many times, which for standard input is a temporary copy."""
    if path != STANDARD_STREAM:
        yield path
        return
    if sys.stdin is None or sys.stdin.isatty():
        raise UserError("IN is -, and nothing is piped in: pipe JSON Lines to it, or name a file")
    with tempfile.NamedTemporaryFile(prefix="textgen-") as copy:
        shutil.copyfileobj(sys.stdin.buffer, copy)
        copy.flush()
        yield Path(copy.name)


def open_source(
    path: Path, template: str | None, encoding: str | None, sheet: str | None = None, *, piped: bool = False
) -> Source:
    name = "standard input" if piped else str(path)
    given = None if template is None else Template(template)
    head = _head(path, name)
    if sheet is not None and not head.startswith(_ZIP):
        raise UserError(f"--sheet is for a workbook, and {name} is none")
    if encoding and head.startswith((_ZIP, _PARQUET)):
        raise UserError(f"--encoding is for CSV, TSV and JSON Lines, and {name} is none of them: leave it out")
    source: Source
    if head.startswith(_ZIP):
        from textgen_cli.batch.xlsx.reading import Sheet

        source = Sheet(path, name, sheet, given or Template("{prompt}"))
    elif head.startswith(_PARQUET) and (b"\0" in head or path.suffix.lower() == ".parquet"):
        parquet.prepare()
        from textgen_cli.batch.parquet.reading import ParquetRows

        source = ParquetRows(path, name, given)
    else:
        source = _text_source(TextFile(path, name, encoding), given, piped or path.suffix.lower() in _JSON_SUFFIXES)
    if not source.count:
        raise UserError(f"{name} has no rows")
    return source


def _head(path: Path, name: str) -> bytes:
    if not path.exists():
        raise UserError(f"{name} does not exist")
    if path.is_dir():
        raise UserError(f"{name} is a folder: name one file")
    if not path.is_file():
        raise UserError(f"{name} is not a plain file: to read JSON Lines from a pipe, give - as the input")
    with path.open("rb") as file:
        head = file.read(4096)
    for magic, kind in _NOT_READ.items():
        if head.startswith(magic):
            raise UserError(f"{name} is {kind}")
    return head


def _text_source(file: TextFile, template: Template | None, is_json: bool) -> Source:
    first = next((line.strip() for line in file.lines() if line.strip()), "")
    if "\0" in first:
        raise UserError(f"{file.name} holds zero bytes: save it as UTF-8, or pass --encoding, such as utf-16-le")
    if first == "[" or (first.startswith('[{"') and first.endswith("]")):
        raise UserError(f"{file.name} is one JSON array: put each row on a line of its own, as `jq -c '.[]'` does")
    if is_json or first.startswith('{"'):
        return JsonLines(file, template)
    return Table(file, template or Template("{prompt}"))
