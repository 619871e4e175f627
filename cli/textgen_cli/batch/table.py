"""CSV and TSV, as spreadsheets save them.

The template says which columns there must be, which takes the guessing out of the rest: the header is the first record
that has them, and the delimiter is the one that makes it so.
"""

import contextlib
import csv
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from textgen_cli.batch import header
from textgen_cli.batch.rows import Result, Row
from textgen_cli.batch.template import Template
from textgen_cli.batch.text_file import TextFile
from textgen_cli.batch.values import Value
from textgen_cli.console import UserError, say

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
_MAX_CELL = 16 * 2**20


@dataclass(frozen=True, slots=True)
class _Layout:
    line: int
    header: list[str]
    delimiter: str
    padded: bool
    """A space follows each delimiter."""
    quoted: bool = True


class Table:
    def __init__(self, file: TextFile, template: Template) -> None:
        csv.field_size_limit(_MAX_CELL)
        self._file, self._template = file, template
        self._layout = self._find_header()
        self.columns = header.named(self._layout.header)
        self._bound = header.bind(file.name, self._layout.header, template)
        if self._layout.delimiter == "\t" and (line := self._rows_joined_by_quotes()):
            say(f"Each line of {file.name} is a whole row, so quotes are read as text, such as that in line {line}.")
            self._layout = replace(self._layout, quoted=False)
        try:
            self.count, usual = self._survey()
        except UserError:
            if self._layout.delimiter != "\t":
                raise
            self._layout = replace(self._layout, quoted=False)  # programs that write TSV mostly quote nothing
            self.count, usual = self._survey()
        # Some programs end every row with a delimiter. On a few rows, a spare empty cell means that the cells shifted,
        # unless the last column is all that is sent, and so cannot be the empty one.
        can_shift = set(self._bound.values()) != {self.columns[-1]}
        self._most_cells = max(len(self._layout.header), usual) if can_shift else math.inf

    @property
    def opens_as_read(self) -> bool:
        """Whether a spreadsheet would see the same cells in the file, and so the same formulas."""
        return not self._layout.padded and self._layout.delimiter != "|"

    def __iter__(self) -> Iterator[Row]:
        width = len(self.columns)
        for line, cells in self._records():
            values: dict[str, Value] = dict(zip(self.columns, cells, strict=False))
            if len(cells) > self._most_cells or self._overflows(cells):
                values[self.columns[-1]] = self._layout.delimiter.join(cells[width - 1 :])
                cause = f"line {line} has {len(cells)} cells and the header {width}"
                yield Row(values, Result.bad_row(f"{cause}: quote a cell that holds {self._layout.delimiter!r}"))
            else:
                ask = self._template.fill(values, self._bound, f"line {line}")
                yield Row(dict.fromkeys(self.columns, "") | values, ask)

    def _overflows(self, cells: list[str]) -> bool:
        return any(cell.strip() for cell in cells[len(self.columns) :])

    def _rows_joined_by_quotes(self) -> int | None:
        """The first line at which a stray quote would pair with one in a later row, if every line is a whole row."""
        layout = self._layout
        lines = islice(self._file.lines(), layout.line, None)
        if any(line.strip() and line.count("\t") != len(layout.header) - 1 for line in lines):
            return None
        with contextlib.suppress(UserError):
            return next((line for line, cells in self._records() if any("\n" in cell for cell in cells)), None)
        return None

    def _survey(self) -> tuple[int, int]:
        """How many rows there are, and how many cells most of the sound ones have."""
        widths = Counter(0 if self._overflows(cells) else len(cells) for _, cells in self._records())
        return widths.total(), max(sorted(filter(None, widths)), key=widths.__getitem__, default=0)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        layout = self._layout
        reader = csv.reader(
            islice(self._file.lines(), layout.line - 1, None),
            delimiter=layout.delimiter,
            skipinitialspace=layout.padded,
            quoting=csv.QUOTE_MINIMAL if layout.quoted else csv.QUOTE_NONE,
            strict=True,  # or one stray quote would swallow the rows after it
        )
        line = layout.line
        try:
            for cells in reader:
                # Files get joined, but in a list of words the header's own is a word like any other.
                is_header = cells == layout.header and (len(cells) > 1 or line == layout.line)
                if any(cell.strip() for cell in cells) and not is_header:
                    yield line, cells
                line = layout.line + reader.line_num
        except csv.Error as error:
            remedy = 'close the cell\'s quote, and write a quote inside a cell as ""'
            cause = str(error).replace(f"'{_NO_DELIMITER}'", "the line's end")
            raise UserError(f"{self._file.name}, line {line}: {cause}: {remedy}") from None

    def _find_header(self) -> _Layout:
        lines = list(islice(self._file.lines(), header.WITHIN_ROWS))
        readings = [_reading(lines, index, delimiter) for index in range(len(lines)) for delimiter in _DELIMITERS]
        fitting = [layout for layout in readings if self._template.bind(header.named(layout.header))]
        if not fitting:
            raise header.not_found(self._file.name, [layout.header for layout in readings], self._template)
        # A title that is also a column's name has only that one cell. So has the header of a file with one column,
        # in which a row such as `Text, call or write` only looks like a wider header.
        wide = [each for each in fitting if len(header.named(each.header)) > 1]
        heading = [each for each in wide if _heads_rows(lines, each)]
        layout = next(iter(heading or [each for each in wide if each.line == fitting[0].line]), fitting[0])
        if any(line.strip() for line in lines[: layout.line - 1]):
            say(f"The header of {self._file.name} is line {layout.line}. The lines above it are left out.")
        if len(layout.header) == 1:
            return replace(layout, delimiter=_NO_DELIMITER)
        return layout


def _reading(lines: list[str], index: int, delimiter: str) -> _Layout:
    """The layout, if this line is the header and this the delimiter."""
    padded = lines[index].count(delimiter) == lines[index].count(f"{delimiter} ") > 0
    try:
        cells = next(csv.reader(lines[index:], delimiter=delimiter, skipinitialspace=padded))
    except csv.Error:
        cells = []
    return _Layout(index + 1, cells, delimiter, padded)


def _heads_rows(lines: list[str], layout: _Layout) -> bool:
    """Whether most of the records below the header are as wide as it is."""
    records = csv.reader(lines[layout.line :], delimiter=layout.delimiter, skipinitialspace=layout.padded)
    lead = 0
    with contextlib.suppress(csv.Error):
        for cells in filter(any, records):
            lead += 1 if len(cells) == len(layout.header) else -1
    return lead > 0
