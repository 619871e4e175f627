"""What the input is read into, and what the service makes of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from msgspec import Struct

from textgen_cli.batch.values import Value

TEXT_ROUTE = "/v1/text-generation"
CHAT_ROUTE = "/v1/chat/completions"


@dataclass(frozen=True, slots=True)
class Ask:
    path: str
    body: dict[str, object]
    own_settings: bool = False
    """The row brought a whole request, as in OpenAI's format."""

    @classmethod
    def prompt(cls, text: str) -> "Ask":
        return cls(TEXT_ROUTE, {"prompt": text})


class Exchange(Struct, frozen=True):
    """The service's reply as it came."""

    status: int
    body: bytes
    request_id: str = ""


class Result(Struct, frozen=True, omit_defaults=True):
    text: str | None = None
    finish_reason: str | None = None
    error: str | None = None
    cause: str | None = None
    """The kind of error, in one word: the service's code, or one of ours."""
    scores: dict[str, float] | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    exchange: Exchange | None = None

    @classmethod
    def bad_row(cls, error: str) -> "Result":
        return cls(error=error, cause="bad_row")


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
