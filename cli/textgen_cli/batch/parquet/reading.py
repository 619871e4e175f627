"""A Parquet file, read a few rows at a time however large its row groups are."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from textgen_cli.batch.records import Records
from textgen_cli.batch.rows import Row
from textgen_cli.batch.template import Template
from textgen_cli.batch.values import Value, from_python
from textgen_cli.console import UserError

_BATCH_ROWS = 256
_BUFFER_BYTES = 2**16


class ParquetRows:
    def __init__(self, path: Path, name: str, template: Template | None) -> None:
        self._path, self._name = path, name
        try:
            with pq.ParquetFile(path) as file:
                self.schema = file.schema_arrow
            self.columns = self.schema.names
            if repeated := [column for column, count in Counter(self.columns).items() if count > 1]:
                raise UserError(f"{name} has two columns named {repeated[0]}: rename one")
            self._records = Records(name, self.columns, template)
            for column in self._records.in_template:
                if "binary" in str(self.schema.field(column).type):
                    raise UserError(f"{name}: the column {column} holds bytes, not text: cast it to string")
            self.count = sum(len(self._columns_of(batch)[0]) for batch in self.batches())
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"{name} is a Parquet file that cannot be read: {str(error)[:200]}") from None

    def __iter__(self) -> Iterator[Row]:
        rows = (cells for batch in self.batches() for cells in zip(*self._columns_of(batch), strict=True))
        for number, cells in enumerate(rows, 1):
            values = dict(zip(self.columns, cells, strict=True))
            yield Row(values, self._records.ask(values, f"row {number}"))

    def batches(self) -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(self._path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
            yield from file.iter_batches(_BATCH_ROWS, use_threads=False)

    def _columns_of(self, batch: pa.RecordBatch) -> list[list[Value]]:
        columns = []
        for field, array in zip(self.schema, batch.columns, strict=True):
            try:
                columns.append([from_python(value) for value in _in_python(array)])
            except (ValueError, TypeError, OverflowError, pa.ArrowException) as error:
                cause = f"{self._name}: the column {field.name}, of {field.type}, cannot be read ({str(error)[:200]})"
                raise UserError(f"{cause}: drop it, or make it text") from None
        return columns


def _in_python(array: "pa.Array[Any]") -> list[object]:
    if pa.types.is_float32(array.type):  # Widened directly, 0.1 would be 0.10000000149011612.
        return list(array.cast(pa.string()).cast(pa.float64()).to_pylist())
    try:
        return list(array.to_pylist())
    except (ValueError, OverflowError):  # Python's times have no nanoseconds, and no year after 9999.
        return list(array.cast(pa.string()).to_pylist())
