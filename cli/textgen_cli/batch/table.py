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
from pathlib import Path

from textgen_cli.batch.encoding import lines_of
from textgen_cli.batch.rows import Result, Row, Value
from textgen_cli.batch.template import Template
from textgen_cli.console import UserError, say

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
_HEADER_WITHIN_LINES = 50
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
    def __init__(self, path: Path, encoding: str, template: Template) -> None:
        csv.field_size_limit(_MAX_CELL)
        self._path, self._encoding, self._template = path, encoding, template
        self._layout = self._find_header()
        self.columns = _named(self._layout.header)
        self._bound = template.bind(self.columns) or {}
        for column in self._bound.values():
            if [cell.strip() for cell in self._layout.header].count(column) > 1:
                raise UserError(f"{path} has two columns named {column}: rename one")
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

    def __iter__(self) -> Iterator[Row]:
        width = len(self.columns)
        for line, cells in self._records():
            values: dict[str, Value] = dict(zip(self.columns, cells, strict=False))
            if len(cells) > self._most_cells or self._overflows(cells):
                values[self.columns[-1]] = self._layout.delimiter.join(cells[width - 1 :])
                cause = f"line {line} has {len(cells)} cells and the header {width}"
                yield Row(values, Result(error=f"{cause}: quote a cell that holds {self._layout.delimiter!r}"))
            else:
                yield Row(dict.fromkeys(self.columns, "") | values, self._template.fill(values, self._bound, line))

    def _overflows(self, cells: list[str]) -> bool:
        return any(cell.strip() for cell in cells[len(self.columns) :])

    def _survey(self) -> tuple[int, int]:
        """How many rows there are, and how many cells most of the sound ones have."""
        widths = Counter(0 if self._overflows(cells) else len(cells) for _, cells in self._records())
        return widths.total(), max(sorted(filter(None, widths)), key=widths.__getitem__, default=0)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        layout = self._layout
        reader = csv.reader(
            islice(lines_of(self._path, self._encoding), layout.line - 1, None),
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
            raise UserError(f"{self._path}, line {line}: {cause}: {remedy}") from None

    def _find_header(self) -> _Layout:
        lines = list(islice(lines_of(self._path, self._encoding), _HEADER_WITHIN_LINES))
        readings = [_reading(lines, index, delimiter) for index in range(len(lines)) for delimiter in _DELIMITERS]
        fitting = [layout for layout in readings if self._template.bind(_named(layout.header))]
        if not fitting:
            widest = max(readings, key=lambda layout: len(_named(layout.header)), default=None)
            found = f"; it seems to have {', '.join(_named(widest.header))[:300]}" if widest else "; it is empty"
            raise UserError(
                f"{self._path} has no header with {' and '.join(self._template.names)}{found}. "
                "Name its columns in --template, as in 'Review: {review}'"
            )
        # A title that is also a column's name has only that one cell. So has the header of a file with one column,
        # in which a row such as `Text, call or write` only looks like a wider header.
        wide = (each for each in fitting if len(_named(each.header)) > 1)
        layout = next((each for each in wide if each.line == fitting[0].line or _heads_rows(lines, each)), fitting[0])
        if any(line.strip() for line in lines[: layout.line - 1]):
            say(f"The header of {self._path} is line {layout.line}. The lines above it are left out.")
        if len(layout.header) == 1:
            return replace(layout, delimiter=_NO_DELIMITER)
        return layout


def _reading(lines: list[str], index: int, delimiter: str) -> _Layout:
    """The layout, if this line is the header and this the delimiter."""
    padded = lines[index].count(delimiter) == lines[index].count(f"{delimiter} ") > 0
    try:
        header = next(csv.reader(lines[index:], delimiter=delimiter, skipinitialspace=padded))
    except csv.Error:
        header = []
    return _Layout(index + 1, header, delimiter, padded)


def _heads_rows(lines: list[str], layout: _Layout) -> bool:
    """Whether most of the records below the header are as wide as it is."""
    records = csv.reader(lines[layout.line :], delimiter=layout.delimiter, skipinitialspace=layout.padded)
    lead = 0
    with contextlib.suppress(csv.Error):
        for cells in filter(any, records):
            lead += 1 if len(cells) == len(layout.header) else -1
    return lead > 0


def _named(header: list[str]) -> list[str]:
    """A name for every column up to the last that has one, and no name twice."""
    names = [cell.strip() for cell in header]
    while names and not names[-1]:
        names.pop()
    return [
        name if name and name not in names[:index] else f"{name or 'column'}_{index + 1}"
        for index, name in enumerate(names)
    ]
