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
        decode = msgspec.json.Decoder(Result).decode
        with self._results.open("rb") as file:
            for line, row in zip(file, self.source, strict=False):
                yield self._layout.of_input(row) + self._layout.of_result(decode(line))
