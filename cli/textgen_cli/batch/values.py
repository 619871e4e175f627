"""The value of a cell, from any kind of file, and how it reads as text, as JSON and in Python."""

import base64
import datetime
from dataclasses import dataclass

import msgspec
from msgspec import Raw


@dataclass(frozen=True, slots=True)
class Typed:
    """A value that JSON has no type for, such as a date, or a number that a workbook shows in a format."""

    value: object
    text: str
    number_format: str | None = None


Value = str | Raw | Typed
"""A Raw is a JSON value other than a string, with the digits that it was written with."""

NULL = Raw(b"null")


def from_json(raw: Raw) -> Value:
    return msgspec.json.decode(raw, type=str) if bytes(raw)[:1] == b'"' else raw


def from_python(value: object) -> Value:
    match value:
        case str():
            return value
        case datetime.date() | datetime.time():
            return Typed(value, value.isoformat())
        case datetime.timedelta():
            return Typed(value, str(value))
        case bytes():
            return base64.b64encode(value).decode()
        case float() if abs(value) == float("inf"):
            return Typed(value, str(value))
    return from_json(Raw(_encode(value)))


def as_text(value: Value) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Typed):
        return value.text
    return "" if value == NULL else bytes(value).decode()


def as_python(value: Value) -> object:
    """Returns the value for a format that has types. A number that is too large for Python stays text."""
    if isinstance(value, str):
        return value
    if isinstance(value, Typed):
        return value.value
    try:
        return msgspec.json.decode(value)
    except (msgspec.DecodeError, RecursionError):
        return as_text(value)


def json_line(record: object) -> bytes:
    return _encode(record) + b"\n"


def as_json(value: Value) -> object:
    """Returns what msgspec writes as the value's JSON."""
    if not isinstance(value, Typed):
        return value
    return value.value if value.number_format and isinstance(value.value, int | float) else value.text


_encode = msgspec.json.Encoder(decimal_format="number").encode
