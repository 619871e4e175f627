"""Writes the output as a workbook, a row at a time. Text is stored as text, so no cell is ever a formula."""

import datetime
import math
import re
from collections.abc import Iterator
from itertools import accumulate, groupby
from typing import BinaryIO

from openpyxl import Workbook
from openpyxl.cell import Cell, WriteOnlyCell
from openpyxl.styles import Font
from openpyxl.utils import get_column_letter
from openpyxl.worksheet._write_only import WriteOnlyWorksheet

from textgen_cli.batch import header
from textgen_cli.batch.finished import Finished
from textgen_cli.batch.formats import FORMULA
from textgen_cli.batch.values import Typed, Value, as_python, as_text
from textgen_cli.batch.xlsx.cells import DIGITS
from textgen_cli.console import UserError, say

_MAX_ROWS = 2**20 - 1  # below the header
_MAX_COLUMNS = 2**14
_MAX_CELL = 2**15 - 1  # in units of UTF-16
_WIDEST_COLUMN = 50
_LONGEST_ESCAPE = len("_x0000_")
_ESCAPED = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")


def require_room(rows: int, columns: int) -> None:
    for count, most, what in ((rows, _MAX_ROWS, "rows"), (columns, _MAX_COLUMNS, "columns")):
        if count > most:
            raise UserError(f"a workbook holds {most:,} {what}, and this needs {count:,}: write .parquet or .csv")


def write(file: BinaryIO, finished: Finished) -> None:
    """A text that is too long for one cell goes on in further columns."""
    spans = [1] * len(finished.columns)
    lengths = [len(column.name) for column in finished.columns]
    for values in finished.rows():
        for index, text in enumerate(map(as_text, values)):
            spans[index], lengths[index] = max(spans[index], len(_pieces(text))), max(lengths[index], len(text))
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("Results")
    names: list[str] = []
    for column, span, length in zip(finished.columns, spans, lengths, strict=True):
        # In a column that is too narrow, a date shows as ####.
        sheet.column_dimensions[get_column_letter(len(names) + 1)].width = min(length + 4, _WIDEST_COLUMN)
        names += [column.name, *(f"{column.name} ({number + 1})" for number in range(1, span))]
        if span > 1:
            say(f"A cell holds {_MAX_CELL:,} characters, so {column.name} goes on in the columns after it.")
    sheet.freeze_panes = "A2"
    headings = [_text_cell(sheet, _pieces(name)[0]) for name in header.named(names)]
    for heading in headings:
        heading.font = Font(bold=True)
    sheet.append(headings)
    for values in finished.rows():
        sheet.append([cell for value, span in zip(values, spans, strict=True) for cell in _cells(sheet, value, span)])
    workbook.save(file)


def _cells(sheet: WriteOnlyWorksheet, value: Value, span: int) -> Iterator[Cell | None]:
    content = as_python(value)
    cells = []
    if _has_a_type(content):
        cells = [WriteOnlyCell(sheet, content)]  # type: ignore[arg-type]
        if isinstance(value, Typed) and value.number_format:
            cells[0].number_format = value.number_format
    elif text := as_text(value):
        cells = [_text_cell(sheet, piece) for piece in _pieces(text)]
    yield from cells
    yield from [None] * (span - len(cells))


def _has_a_type(content: object) -> bool:
    """Says whether a workbook can hold this as a number, a truth value or a time, and lose nothing."""
    match content:
        case int():
            return len(str(abs(content))) <= DIGITS
        case float():
            return math.isfinite(content)
        case datetime.datetime() | datetime.time() if content.tzinfo:
            return False
        case datetime.date():
            return content.year >= 1900
    return isinstance(content, datetime.time | datetime.timedelta)


def _text_cell(sheet: WriteOnlyWorksheet, text: str) -> Cell:
    cell = WriteOnlyCell(sheet, _ESCAPED.sub(lambda match: f"_x{ord(match[0]):04X}_", text))
    cell.data_type = "s"
    if FORMULA.match(text):
        cell.quotePrefix = True  # It stays text when someone edits it, too.
    return cell


def _pieces(text: str) -> list[str]:
    """Splits a text so that each piece fits a cell, escapes included: openpyxl would drop the rest."""
    room = _MAX_CELL - _LONGEST_ESCAPE
    if len(text) * _LONGEST_ESCAPE <= room:
        return [text]
    escaped = {match.start() for match in _ESCAPED.finditer(text)}
    sizes = (_LONGEST_ESCAPE if at in escaped else 1 + (each > "\uffff") for at, each in enumerate(text))
    ends = list(accumulate(sizes))
    if ends[-1] <= _MAX_CELL:
        return [text]
    pieces = groupby(zip(text, ends, strict=True), key=lambda pair: (pair[1] - 1) // room)
    return ["".join(character for character, _ in piece) for _, piece in pieces]
