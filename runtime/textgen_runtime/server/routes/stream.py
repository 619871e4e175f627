"""A reply as server-sent events.

The stream opens with its first content rather than at once, so that an error which the engine finds on reading the
request still gets its HTTP status.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Self

import msgspec

from textgen_runtime.http.errors import ApiError
from textgen_runtime.http.exchange import Exchange
from textgen_runtime.server.record import Record
from textgen_runtime.server.reply import Choice, Logprobs, Reply, Usage

HEARTBEAT_SECONDS = 7.5  # a stream is silent for at most twice this, which is within the idle limits of proxies
HEARTBEAT = b": waiting\n\n"
HEADERS = {"cache-control": "no-cache", "x-accel-buffering": "no"}
_BACKLOG_BYTES = 64 * 1024
DONE = b"data: [DONE]\n\n"


def event(value: object) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(value)


def named_event(kind: str, fields: Mapping[str, object]) -> bytes:
    """An event that has its kind both as its name and as its `type`."""
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), msgspec.json.encode({"type": kind, **fields}))


class Format(ABC):
    """How one dialect writes one reply, whole or as events."""

    cumulative: ClassVar[bool] = False
    """Each event holds all the text so far, so a client that has fallen behind can do without some."""

    @abstractmethod
    def whole(self, reply: Reply) -> object: ...

    @abstractmethod
    def piece(self, index: int, text: str, reasoning: str, logprobs: Logprobs | None) -> bytes: ...

    @abstractmethod
    def finish(self, index: int, choice: Choice) -> bytes: ...

    def count(self, index: int, usage: Usage) -> None:  # noqa: B027
        """Is told a choice's usage so far, at its end and, with running usage, before each piece."""

    def opening(self) -> bytes:
        """Is asked for just before the first event, so it may depend on the first count."""
        return b""

    def closing(self, reply: Reply) -> bytes:
        return DONE

    def failure(self, error: ApiError) -> bytes:
        """No [DONE] follows, since a simple client would take that for success."""
        return event(error.body())


class EventStream:
    """The pipeline's Listener, writing to a client."""

    def __init__(self, exchange: Exchange, form: Format, record: Record) -> None:
        self._exchange = exchange
        self._outlet = exchange.outlet
        self._form = form
        self._record = record
        self._opening: bytes | None = None
        self._pending = b""
        self._spoke = False
        self._heartbeat: asyncio.TimerHandle | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._heartbeat:
            self._heartbeat.cancel()

    def admitted(self) -> None:
        self._heartbeat = asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS, self._beat)

    def count(self, index: int, usage: Usage) -> None:
        self._form.count(index, usage)

    def piece(self, index: int, text: str, reasoning: str, logprobs: Logprobs | None) -> None:
        if self._record.first_token is None:
            self._record.first_token = time.monotonic()
            self._open()
        data = self._form.piece(index, text, reasoning, logprobs)
        if not self._form.cumulative or len(self._pending) < _BACKLOG_BYTES:
            self._pending += data

    def finish(self, index: int, choice: Choice) -> None:
        self._form.count(index, choice.usage)
        self._open()
        self._pending += self._form.finish(index, choice)

    def flush(self) -> bool:
        if self._pending:
            if not self._exchange.status:
                self._exchange.reply_headers.update(HEADERS)
                self._exchange.open_stream("text/event-stream")
                self._pending = self._open() + self._pending
            self._exchange.send(self._pending)
            self._pending, self._spoke = b"", True
        return self._outlet.congested

    async def cleared(self) -> None:
        await self._outlet.cleared()

    def end(self, reply: Reply) -> None:
        self._close(self._form.closing(reply))

    def fail(self, error: ApiError) -> None:
        self._close(self._form.failure(error))

    def _open(self) -> bytes:
        if self._opening is None:
            self._opening = self._form.opening()
        return self._opening

    def _close(self, last: bytes) -> None:
        self._pending += last
        self.flush()
        self._exchange.close_stream()

    def _beat(self) -> None:
        if not self._spoke and not self._outlet.congested:
            self._pending += HEARTBEAT
            self.flush()
        self._spoke = False
        self.admitted()
