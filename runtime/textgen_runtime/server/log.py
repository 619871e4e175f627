"""One JSON line for each request and each event. No line holds a prompt, a reply, a key or an error's message."""

import contextlib
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

import msgspec

from textgen_runtime.server.record import Record
from textgen_runtime.server.reply import Usage

Writer = Callable[[str, Mapping[str, object]], None]


def _as_json(message: str, fields: Mapping[str, object]) -> None:
    sys.stdout.buffer.write(msgspec.json.encode({"time": datetime.now(UTC), "message": message, **fields}) + b"\n")
    sys.stdout.buffer.flush()


_write: Writer = _as_json


def write_with(writer: Writer) -> None:
    """In place of the JSON lines, for the rest of the process."""
    global _write
    _write = writer


def event(message: str, **fields: object) -> None:
    with contextlib.suppress(OSError):  # a closed pipe or a full disk is no reason to fail a request
        _write(message, fields)


def request(record: Record, status: int) -> None:
    usage = record.usage or Usage()
    event(
        "request",
        id=record.id,
        route=record.route,
        status=status,
        code=record.code,
        preset=record.preset,
        constraint=record.constraint,
        stream=record.stream,
        attempts=record.attempts,
        prompt_tokens=usage.prompt_tokens,
        completion_tokens=usage.completion_tokens,
        queue_ms=round(record.queue_seconds * 1000),
        first_token_ms=record.first_token and round((record.first_token - record.began) * 1000),
        duration_ms=round((time.monotonic() - record.began) * 1000),
    )


def bug(error: BaseException, **fields: object) -> None:
    """Only the type and the traceback: an exception's message may quote a prompt."""
    frames = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in traceback.extract_tb(error.__traceback__)]
    event("internal error", error=type(error).__name__, traceback=frames, **fields)
