"""One sheet of a workbook, read a row at a time. As in a CSV file, the template says which row is the header."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import openpyxl
from openpyxl.cell.cell import Cell, MergedCell
from openpyxl.workbook import Workbook

from textgen_cli.batch import header
from textgen_cli.batch.rows import Result, Row
from textgen_cli.batch.template import Template
from textgen_cli.batch.values import NULL, Value, as_text
from textgen_cli.batch.xlsx import calculation, merges
from textgen_cli.batch.xlsx.cells import value_of
from textgen_cli.console import UserError, say

# openpyxl streams the sheets. It holds all else in memory, above all the table of the workbook's distinct texts.
MAX_HELD_BYTES = 256 * 2**20


@dataclass(frozen=True, slots=True)
class _Line:
    number: int
    values: list[Value]
    faults: dict[int, str]
    """Why a cell has no value that could be sent, by its index."""

    @property
    def texts(self) -> list[str]:
        """The cells as text, up to the last that holds any."""
        texts = [as_text(value) for value in self.values]
        while texts and not texts[-1].strip():
            texts.pop()
        return texts


class Sheet:
    def __init__(self, path: Path, name: str, title: str | None, template: Template) -> None:
        self._path, self._name, self._template = path, name, template
        self._title, self._header = self._find(title)
        self._merged_until = merges.last_rows(path, self._title)
        self._bound = header.bind(name, self._header.texts, template)
        self.count, width = 0, len(self._header.texts)
        for line in self._rows():
            self.count, width = self.count + 1, max(width, len(line.texts))
        unheaded = [f"column_{index + 1}" for index in range(len(self._header.texts), width)]
        self.columns = header.named(self._header.texts + unheaded)

    def __iter__(self) -> Iterator[Row]:
        sent = [self.columns.index(column) for column in self._bound.values()]
        for line in self._rows():
            values = dict.fromkeys(self.columns, NULL) | dict(zip(self.columns, line.values, strict=False))
            where = f"row {line.number}"
            if faults := [f"{self.columns[index]} {line.faults[index]}" for index in sent if index in line.faults]:
                yield Row(values, Result.bad_row(f"{where}: {faults[0]}"))
            else:
                yield Row(values, self._template.fill(values, self._bound, where))

    def _rows(self) -> Iterator[_Line]:
        names = self._header.texts
        merged: dict[int, tuple[int, Value]] = {}  # for a column, the last row of its latest merge, and the value
        with self._opened() as workbook:
            for line in islice(self._lines(workbook, self._title), self._header.number, None):
                texts = line.texts
                if texts and (texts != names or len(names) == 1):
                    self._fill_merged(line, merged)
                    yield line

    def _fill_merged(self, line: _Line, merged: dict[int, tuple[int, Value]]) -> None:
        """Gives a cell that is merged down a column its value in each of its rows."""
        for index, (last, value) in merged.items():
            if line.number <= last:
                line.values.extend([NULL] * (index + 1 - len(line.values)))
                line.values[index] = value
        for index, value in enumerate(line.values if self._merged_until else ()):
            if last := self._merged_until.get((line.number, index + 1), 0):
                merged[index] = last, value

    def _find(self, asked: str | None) -> tuple[str, _Line]:
        """Returns the title of the sheet to read, and its header."""
        with self._opened() as workbook:
            titles = [sheet.title for sheet in workbook.worksheets]
            if asked is not None and asked not in titles:
                raise UserError(f"{self._name} has no sheet {asked!r}: choose one of {', '.join(titles)}")
            visible = [sheet.title for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
            tops = {
                title: list(islice(self._lines(workbook, title), header.WITHIN_ROWS))
                for title in ([asked] if asked else visible)
            }
        headers = {title: found for title, lines in tops.items() if (found := self._header_among(lines))}
        if not headers:
            candidates = [line.texts for lines in tops.values() for line in lines]
            raise header.not_found(self._name, candidates, self._template)
        if len(headers) > 1:
            cause = f"{self._name} has {' and '.join(self._template.names)} on the sheets {', '.join(headers)}"
            raise UserError(f"{cause}: choose one with --sheet")
        title, found = headers.popitem()
        if asked is None and len(titles) > 1:
            say(f"Reading the sheet {title} of {self._name}. Its other sheets are left out.")
        if any(line.texts for line in tops[title][: found.number - 1]):
            say(f"The header of {self._name} is row {found.number}. The rows above it are left out.")
        return title, found

    def _header_among(self, lines: list[_Line]) -> _Line | None:
        """Returns the widest line that has the template's columns, since a title may begin with a column's name."""
        fitting = [line for line in lines if self._template.bind(header.named(line.texts))]
        return max(fitting, key=lambda line: sum(map(bool, line.texts)), default=None)

    def _lines(self, workbook: Workbook, title: str) -> Iterator[_Line]:
        """openpyxl gives either formulas or their results, so a sheet with formulas is read both ways."""
        pending = calculation.is_pending(self._path)
        with ExitStack() as stack:
            results = None
            for index, cells in enumerate(_cells(workbook, title)):
                if results is None and any(cell.data_type == "f" for cell in cells):
                    results = islice(_cells(stack.enter_context(self._opened(results=True)), title), index, None)
                yield _line(index + 1, cells, next(results) if results else cells, pending=pending)

    @contextmanager
    def _opened(self, *, results: bool = False) -> Iterator[Workbook]:
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which are not read
        with self._path.open("rb") as file:
            try:
                parts = zipfile.ZipFile(file).infolist()
                streamed = ("xl/worksheets/", "xl/media/", "xl/pivotCache/")
                held = sum(part.file_size for part in parts if not part.filename.startswith(streamed))
                if held > MAX_HELD_BYTES:
                    cause = f"{self._name} holds {held >> 20:,} MiB of text, and the limit is {MAX_HELD_BYTES >> 20}"
                    raise UserError(f"{cause}: save it as CSV, which can have any size")
                book = openpyxl.load_workbook(file, read_only=True, data_only=results, keep_links=False)
                with closing(book):
                    yield book
            except UserError:
                raise
            except Exception as error:  # openpyxl has no exception of its own for a damaged file.
                cause = f"{self._name} is an archive, but no .xlsx workbook that can be read ({str(error)[:200]})"
                raise UserError(f"{cause}: save it as .xlsx or CSV") from None


_Cells = tuple[Cell | MergedCell, ...]


def _cells(workbook: Workbook, title: str) -> Iterator[_Cells]:
    sheet = workbook[title]
    sheet.reset_dimensions()  # Some programs state too small a size, and rows would be lost.
    return iter(sheet.iter_rows())


def _line(number: int, written: _Cells, results: _Cells, *, pending: bool) -> _Line:
    values: list[Value] = []
    faults = {}
    for index, (cell, result) in enumerate(zip(written, results, strict=True)):
        missing = result.value is None and result.data_type != "str"
        placeholder = pending and result.value == 0 and result.data_type == "n"
        if cell.data_type == "f" and (missing or placeholder):
            faults[index] = "is a formula that was never calculated: open the workbook in a spreadsheet, and save it"
            values.append(str(getattr(cell.value, "text", cell.value)))
            continue
        if result.data_type == "e":
            faults[index] = f"holds the error {result.value}"
        values.append(NULL if result.value is None else value_of(result.value, result.number_format))
    return _Line(number, values, faults)
