"""One JSON line for each request and each event. No line holds a prompt, a reply, a key or an error's message.

Lines are written by a thread, so that a reader who has stopped reading costs lines and never holds up a request.
"""

import contextlib
import logging
import select
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Literal

import msgspec

from textgen_runtime.server.record import Record

Format = Callable[[str, Mapping[str, object]], str | None]
"""Words an event for a terminal, or leaves it out."""

_BACKLOG_LINES = 10_000
_GATHER_SECONDS = 0.1  # one write for many lines: waking a thread for each would cost more than the request
_FLUSH_SECONDS = 1


class Lines:
    """A standard stream that takes lines without ever waiting. Past the backlog they are dropped, and counted."""

    def __init__(self, stream: Literal["stdout", "stderr"]) -> None:
        self._name = stream
        self._lines: deque[bytes] = deque()
        self._waiting = threading.Event()
        self._hurry = threading.Event()
        self._thread: threading.Thread | None = None
        self.dropped = 0

    def add(self, line: bytes) -> None:
        if len(self._lines) >= _BACKLOG_LINES:
            self.dropped += 1
            return
        self._stream = getattr(sys, self._name)  # as it is now, since a program may redirect it
        self._lines.append(line)
        if not self._waiting.is_set():
            self._waiting.set()
            if self._thread is None:
                self._thread = threading.Thread(target=self._keep_writing, name=self._name, daemon=True)
                self._thread.start()

    def flush(self) -> None:
        """Blocks until all is written, or for a second at most."""
        deadline = time.monotonic() + _FLUSH_SECONDS
        while self._lines and time.monotonic() < deadline:
            self._hurry.set()
            time.sleep(0.005)

    def _keep_writing(self) -> None:
        reported = 0
        while self._waiting.wait():
            self._hurry.wait(_GATHER_SECONDS)
            self._hurry.clear()
            self._waiting.clear()
            lines = list(self._lines)
            with contextlib.suppress(OSError, ValueError, AttributeError):  # the stream is closed, or the disk full
                self._write(b"".join(lines))
            for _ in lines:
                self._lines.popleft()
            if (dropped := self.dropped) > reported:
                event("log lines dropped", count=dropped - reported)
                reported = dropped

    def _write(self, data: bytes) -> None:
        # Past the buffer, whose lock Python needs in order to exit.
        buffer = self._stream.buffer
        file, rest = getattr(buffer, "raw", buffer), memoryview(data)
        while rest:
            if (written := file.write(rest)) is None:  # someone has made it non-blocking
                select.select([], [file], [])
            rest = rest[written or 0 :]


stdout, stderr = Lines("stdout"), Lines("stderr")
_in_words: Format | None = None
_encode_lines = msgspec.json.Encoder().encode_lines


def use_words(form: Format) -> None:
    """On stderr, in place of the JSON lines, for the rest of the process."""
    global _in_words
    _in_words = form


def include_libraries() -> None:
    """Python's `logging` would write to stderr from the event loop, and wait there."""
    logging.basicConfig(level=logging.WARNING, handlers=[_LibraryHandler()])


def flush() -> None:
    stdout.flush()
    stderr.flush()


def say(text: str) -> None:
    stderr.add(text.encode(errors="backslashreplace") + b"\n")


def event(message: str, **fields: object) -> None:
    if _in_words is None:
        stdout.add(_encode_lines([{"time": datetime.now(UTC), "message": message, **fields}]))
    elif text := _in_words(message, fields):
        say(text)


def request(record: Record, status: int) -> None:
    event(
        "request",
        id=record.id,
        route=record.route,
        status=status,
        code=record.code,
        key=record.key,
        preset=record.preset,
        adapter=record.adapter,
        constraint=record.constraint,
        stream=record.stream,
        attempts=record.attempts,
        prompt_tokens=record.prompt_tokens,
        completion_tokens=record.completion_tokens,
        queue_ms=round(record.queue_seconds * 1000),
        first_token_ms=record.first_token and round((record.first_token - record.began) * 1000),
        duration_ms=round((time.monotonic() - record.began) * 1000),
        trace_id=record.trace and record.trace.id,
    )


def bug(error: BaseException, **fields: object) -> None:
    """Only the type and the traceback: an exception's message may quote a prompt."""
    frames = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in traceback.extract_tb(error.__traceback__)]
    event("internal error", error=type(error).__name__, traceback=frames, **fields)


class _LibraryHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        cause = record.getMessage().partition("\n")[0]  # asyncio goes on to quote the objects involved
        if record.exc_info and (error := record.exc_info[1]):
            bug(error, logger=record.name, cause=cause)
        else:
            event("warning", logger=record.name, cause=cause)
