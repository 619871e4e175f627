"""Writes the output as Parquet, a row group at a time.

A Parquet input's columns are copied as they are. Any other column has the narrowest type that holds what the schema
promises and every value in it, which at worst is text.
"""

import datetime
from collections.abc import Iterator
from functools import reduce
from itertools import islice
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Raw

from textgen_cli.batch.fields import Column, Kind
from textgen_cli.batch.finished import Finished
from textgen_cli.batch.parquet.reading import ParquetRows
from textgen_cli.batch.values import NULL, Value, as_python, as_text
from textgen_cli.console import say

_BATCH_ROWS = 256
_GROUP_ROWS = 8192
_GROUP_BYTES = 16 * 2**20
_PAGE_BYTES = 2**16  # The writer holds several pages for each column.
_OF_KIND: dict[Kind, pa.DataType] = {
    Kind.ANY: pa.null(),
    Kind.TEXT: pa.string(),
    Kind.INTEGER: pa.int64(),
    Kind.NUMBER: pa.float64(),
    Kind.BOOLEAN: pa.bool_(),
    Kind.DATE: pa.date32(),
}
_OF_CLASS: dict[type, pa.DataType] = {
    type(None): pa.null(),
    str: pa.string(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    datetime.date: pa.date32(),
    datetime.datetime: pa.timestamp("us"),
    datetime.time: pa.time64("us"),
    datetime.timedelta: pa.duration("us"),
}
# Two stand-ins that are written as other types: for integers that a float would round, and for what only text can hold.
_LONG: pa.DataType = pa.uint64()
_MIXED: pa.DataType = pa.large_string()
_WIDER: dict[frozenset[pa.DataType], pa.DataType] = {
    frozenset({pa.int64(), pa.float64()}): pa.float64(),
    frozenset({pa.int64(), _LONG}): _LONG,
}


def write(file: BinaryIO, finished: Finished) -> None:
    source = finished.source
    copied = list(source.schema) if isinstance(source, ParquetRows) else []
    columns, values = finished.columns[len(copied) :], finished.results if copied else finished.rows
    types = _types(columns, values())
    fields = [field.with_name(column.name) for field, column in zip(copied, finished.columns, strict=False)]
    fields += [pa.field(column.name, kind) for column, kind in zip(columns, types, strict=True)]
    schema = pa.schema(fields)
    if isinstance(source, ParquetRows) and schema.names[: len(copied)] == source.columns:
        schema = schema.with_metadata(_pandas_index(source.schema))
    originals = source.batches() if isinstance(source, ParquetRows) else None
    with pq.ParquetWriter(file, schema, dictionary_pagesize_limit=_PAGE_BYTES, data_page_size=_PAGE_BYTES) as writer:
        group, rows, size = [], 0, 0
        for batch in _batches(originals, values(), schema, types):
            group.append(batch)
            rows, size = rows + batch.num_rows, size + batch.nbytes
            if rows >= _GROUP_ROWS or size >= _GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, rows, size = [], 0, 0
                pa.default_memory_pool().release_unused()
        if group:
            writer.write_table(pa.Table.from_batches(group))


def _pandas_index(schema: pa.Schema) -> dict[bytes, bytes]:
    """Returns the note by which pandas knows a column for its index."""
    return {key: value for key, value in (schema.metadata or {}).items() if key == b"pandas"}


def _batches(
    originals: Iterator[pa.RecordBatch] | None, rows: Iterator[list[Value]], schema: pa.Schema, types: list[pa.DataType]
) -> Iterator[pa.RecordBatch]:
    """Yields the input's own columns, if it is Parquet, beside the columns that are made of these rows."""
    while True:
        original = next(originals, None) if originals else None
        if not (batch := list(islice(rows, original.num_rows if original else _BATCH_ROWS))):
            return
        arrays = original.slice(0, len(batch)).columns if original else []
        columns = zip(*batch, strict=True)
        arrays += [
            pa.array([_content(value, kind) for value in values], kind)
            for values, kind in zip(columns, types, strict=True)
        ]
        yield pa.RecordBatch.from_arrays(arrays, schema=schema)


def _content(value: Value, kind: pa.DataType) -> object:
    if value == NULL:
        return None
    if kind == pa.string():
        return as_text(value)
    return float(as_text(value)) if kind == pa.float64() and isinstance(value, Raw) else as_python(value)


def _types(columns: list[Column], rows: Iterator[list[Value]]) -> list[pa.DataType]:
    found = [_promised(column) for column in columns]
    for values in rows:
        found = [_wider(kind, _type_of(as_python(value))) for kind, value in zip(found, values, strict=True)]
    for index, column in enumerate(columns):
        if _promised(column) == pa.float64():  # A number stays a float, however many digits it has.
            found[index] = pa.float64()
        elif found[index] == _MIXED and column.kind not in (Kind.ANY, Kind.TEXT):
            say(f"The column {column.name} is written as text, since it has a value that its type cannot hold.")
    return [_stored(kind) for kind in found]


def _promised(column: Column) -> pa.DataType:
    return pa.list_(_OF_KIND[column.kind]) if column.listed else _OF_KIND[column.kind]


def _type_of(content: object) -> pa.DataType:
    if isinstance(content, list):
        return _list_of(reduce(_wider, map(_type_of, content), _OF_KIND[Kind.ANY]))
    if isinstance(content, int) and abs(content) > 2**53:
        return _LONG if abs(content) < 2**63 else _MIXED
    return _OF_CLASS.get(type(content), _MIXED)


def _wider(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    if one == other or pa.types.is_null(other):
        return one
    if pa.types.is_null(one):
        return other
    if isinstance(one, pa.ListType) and isinstance(other, pa.ListType):
        return _list_of(_wider(one.value_type, other.value_type))
    return _WIDER.get(frozenset({one, other}), _MIXED)


def _list_of(item: pa.DataType) -> pa.DataType:
    return _MIXED if item == _MIXED else pa.list_(item)


def _stored(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.ListType):
        return pa.list_(_stored(kind.value_type))
    if kind == _LONG:
        return pa.int64()
    return pa.string() if kind in (_MIXED, pa.null()) else kind
