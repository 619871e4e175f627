"""Reads a JSON body into a typed value, within bounds, with errors that name the field."""

import gc
import re
from functools import cache
from itertools import accumulate
from typing import TypeVar

import msgspec
from msgspec import Raw, Struct

from textgen_runtime.http import budget
from textgen_runtime.http.errors import ApiError

T = TypeVar("T")
S = TypeVar("S", bound=Struct)

NULL = Raw(b"null")
OPTIONAL = msgspec.field(default_factory=NULL.copy)
"""The default of a Raw field. NULL itself would do, but msgspec cannot write it into a JSON Schema."""

# Parsed, a value costs some 60 bytes and a key twice that: 16 MiB of `[],` would be 300 MiB, and stall every stream.
_MAX_VALUES = 1_000_000
_VALUE_BYTES = 60
_SMALL_BODY = 4096  # costs no more than every request is charged anyway
_SLICE = 256 * 1024
_MAX_FIELDS = 1000
_MAX_DEPTH = 200  # engines copy and render a request recursively
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # as signed bytes, 1 and -1
_ALL_BUT_BRACKETS_AND_QUOTES = bytes(set(range(256)) - set(b'[]{}"'))
_ALL_BUT_MARKS_AND_QUOTES = bytes(set(range(256)) - set(b'[{,:"'))


def read_body(data: bytes, shape: type[S]) -> tuple[S, dict[str, Raw]]:
    """The body, and its fields that the shape does not know."""
    if not data.isascii():
        try:
            data.decode()
        except UnicodeDecodeError as problem:
            raise ApiError("invalid_request", f"the body is not UTF-8: see byte {problem.start}") from None
        data = data.removeprefix(b"\xef\xbb\xbf")
    if len(data) > _SMALL_BODY:
        if (values := _values(data)) > _MAX_VALUES:
            raise ApiError("request_too_large", f"the body holds more than about {_MAX_VALUES} JSON values")
        # The account has the text once. One emoji makes Python keep four bytes for each character of its string.
        widened = b"\xf0" in data or (b"\\" in data and (b"\\ud" in data or b"\\uD" in data))
        budget.current.get().take(values * _VALUE_BYTES + (3 * len(data) if widened else 0))
    return read_fields(data, shape)


def read_fields(data: bytes | Raw, shape: type[S], field: str = "") -> tuple[S, dict[str, Raw]]:
    known = _names(shape)
    fields = read(data, dict[str, Raw], field)
    if len(fields) > _MAX_FIELDS:
        raise ApiError("invalid_request", f"{field or 'the body'} has more than {_MAX_FIELDS} fields", field or None)
    unknown = {} if known.issuperset(fields) else {name: value for name, value in fields.items() if name not in known}
    return read(data, shape, field), unknown


def read(data: bytes | Raw | str, shape: type[T], field: str = "") -> T:
    try:
        return _decoder(shape).decode(data)  # type: ignore[arg-type, no-any-return]
    except msgspec.ValidationError as problem:
        cause, _, path = str(problem).partition(" - at `$")
        missing = re.search(r"missing required field `(.+)`", cause)
        param = (field + path.rstrip("`") + (f".{missing[1]}" if missing else "")).lstrip(".")
        cause = "required" if missing else cause[0].lower() + cause[1:]
        raise ApiError("invalid_request", f"{param or 'the body'}: {cause}"[:500], param or None) from None
    except msgspec.DecodeError as problem:
        raise ApiError("invalid_request", f"{field or 'the body'} is not JSON: {problem}", field or None) from None
    except RecursionError:
        raise _too_deep(field) from None


def read_any(data: Raw | str, field: str) -> object:
    """For a value that goes on to the engine as it is."""
    gc.disable()  # JSON has no cycles, and collections would take four fifths of the time for a great many lists
    try:
        value: object = read(data, object, field)
    finally:
        gc.enable()
    if isinstance(value, list | dict) and _depth(data.encode() if isinstance(data, str) else bytes(data)) > _MAX_DEPTH:
        raise _too_deep(field)
    return value


def _depth(data: bytes) -> int:
    """Of a valid array or object."""
    marks = _without_escapes(data).translate(_STEPS, _ALL_BUT_BRACKETS_AND_QUOTES)
    outside_strings = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    return max(accumulate(memoryview(outside_strings).cast("b")))


def _values(data: bytes) -> int:
    """About how many values the text holds, with keys counted double. It stops counting past the limit."""
    data = _without_escapes(data)
    count = in_string = 0
    for start in range(0, len(data), _SLICE):
        if in_string and data.find(b'"', start, start + _SLICE) < 0:
            continue
        marks = data[start : start + _SLICE].translate(None, _ALL_BUT_MARKS_AND_QUOTES)
        parts = marks.replace(b'""', b"").split(b'"')
        outside_strings = b"".join(parts[in_string::2])
        in_string = (in_string + len(parts) - 1) % 2
        count += len(outside_strings) + outside_strings.count(b":")
        if count > _MAX_VALUES:
            break
    return count


def _without_escapes(data: bytes) -> bytes:
    """Every quote that is left opens or closes a string."""
    return data.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in data else data


def _too_deep(field: str) -> ApiError:
    return ApiError("invalid_request", f"{field or 'the body'} is nested more than {_MAX_DEPTH} deep", field or None)


@cache
def _decoder(shape: type[T]) -> msgspec.json.Decoder[T]:
    """As lenient as the engines, to which 100.0 and "100" are both 100."""
    return msgspec.json.Decoder(shape, strict=False)


@cache
def _names(shape: type[Struct]) -> frozenset[str]:
    return frozenset(field.encode_name for field in msgspec.structs.fields(shape))
