"""A batch's rows beside their results, for the formats that are written whole."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from textgen_cli.batch.columns import Columns
from textgen_cli.batch.rows import Result, Source
from textgen_cli.batch.values import Value


class Finished:
    def __init__(self, source: Source, columns: Columns, results: Path) -> None:
        self.source, self.columns = source, columns.all
        self._layout, self._results = columns, results

    def rows(self) -> Iterator[list[Value]]:
        """Yields a value for each column of each row that has a result, reading both files anew."""
        for result, row in zip(self.results(), self.source, strict=False):
            yield self._layout.of_input(row) + result

    def results(self) -> Iterator[list[Value]]:
        """Yields the same rows without the input's columns."""
        decode = msgspec.json.Decoder(Result).decode
        with self._results.open("rb") as file:
            for line in file:
                yield self._layout.of_result(decode(line))
