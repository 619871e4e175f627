"""What the input is read into, and what the service makes of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from msgspec import Raw

Value = str | Raw
"""A cell, or a JSON value that is not a string, as it was typed."""


@dataclass(frozen=True, slots=True)
class Ask:
    path: str
    body: dict[str, object]

    @classmethod
    def prompt(cls, text: str) -> "Ask":
        return cls("/v1/text-generation", {"prompt": text})


@dataclass(frozen=True, slots=True)
class Result:
    text: str | None = None
    finish_reason: str | None = None
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Row:
    values: dict[str, Value]
    ask: Ask | Result
    """A Result if the row cannot be sent."""


class Source(Protocol):
    """An input that has been read through once, so that a fault in the file is known before anything is sent."""

    columns: list[str]
    count: int

    def __iter__(self) -> Iterator[Row]: ...


def as_text(value: Value) -> str:
    if isinstance(value, str):
        return value
    return "" if bytes(value) == b"null" else bytes(value).decode()
