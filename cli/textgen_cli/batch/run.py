"""Runs a batch: rows go out as slots come free, and are written as their turn comes."""

import asyncio
import hashlib
import itertools
import signal
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from urllib.request import getproxies

import aiohttp
import uvloop

from textgen_cli.batch.formats import Format, format_for
from textgen_cli.batch.output import Fingerprint, Output
from textgen_cli.batch.progress import Progress
from textgen_cli.batch.rows import Result, Row, Source
from textgen_cli.batch.sender import Sender
from textgen_cli.batch.source import open_source
from textgen_cli.console import UserError, say
from textgen_cli.endpoint import Endpoint, NotReady, require_preset

_AHEAD = 16  # times the concurrency: how far the rows may run ahead of a slow one, which bounds the memory
_COMMIT_SECONDS = 1
_REPLY_SECONDS = 3600

Service = AbstractContextManager[tuple[Endpoint, Callable[[], bool]]]
"""Gives the endpoint, and says whether waiting for it still makes sense."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    template: str | None
    preset: str | None
    encoding: str | None
    concurrency: int
    retry_failed: bool


def run(source_path: Path, output_path: Path, service: Service, options: Options) -> int:
    """Returns how many rows of the output hold an error."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a script's `&` leaves it ignored
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        source = open_source(source_path, options.template, options.encoding)
        form = format_for(output_path, source.columns)
        with source_path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        fingerprint = Fingerprint(digest, options.template, options.preset, options.encoding)
        with Output(output_path, fingerprint, form.header) as output:
            state = output.state
            if state.rows < source.count or state.retrying or (options.retry_failed and state.failed):
                with service as (endpoint, lives):
                    _await_ready(endpoint, options.preset)
                    _passes(source, output, form, endpoint, lives, options)
    except OSError as error:
        raise UserError(f"{error.filename or output_path}: {error.strerror}") from None
    except KeyboardInterrupt:
        say("Stopped. Run the same command to go on.")
        raise
    failed = output.state.failed
    retry = f" {failed:,} failed: see their error, and use --retry-failed to send only those again." if failed else ""
    say(f"{output_path} has all {source.count:,} rows.{retry}")
    return failed


def _await_ready(endpoint: Endpoint, preset: str | None) -> None:
    for attempt in itertools.count():
        try:
            require_preset(preset, endpoint.presets())
            return
        except NotReady as error:
            if attempt % 30 == 0:
                say(f"Waiting: {error}")
            time.sleep(1)


def _passes(
    source: Source, output: Output, form: Format, endpoint: Endpoint, lives: Callable[[], bool], options: Options
) -> None:
    def finish_pass() -> None:
        kept = form.reread(output.path) if output.state.retrying else itertools.repeat(None)
        remaining = itertools.islice(zip(source, kept, strict=False), output.state.rows, None)
        with Progress(output.state.rows, source.count) as progress:
            uvloop.run(_Pass(output, form, progress, lives).run(remaining, endpoint, options))
        if output.state.rows != source.count:
            raise UserError("the input or the output was changed while the batch ran")
        if output.state.retrying:
            output.end_retry()

    resumed_retry = output.state.retrying
    if output.state.rows < source.count or resumed_retry:
        if output.state.rows:
            say(f"Resuming after row {output.state.rows:,}.")
        finish_pass()
    if options.retry_failed and output.state.failed and not resumed_retry:
        output.begin_retry()
        finish_pass()


class _Pass:
    def __init__(self, output: Output, form: Format, progress: Progress, lives: Callable[[], bool]) -> None:
        self._output = output
        self._form = form
        self._progress = progress
        self._lives = lives

    async def run(self, rows: Iterable[tuple[Row, bytes | None]], endpoint: Endpoint, options: Options) -> None:
        slots = asyncio.Semaphore(options.concurrency)
        timeout = aiohttp.ClientTimeout(total=_REPLY_SECONDS, sock_connect=30)
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(connector=connector, timeout=timeout, trust_env=_uses_proxy()) as session:
            sender = Sender(session, endpoint, options.preset, self._progress.waiting)

            async def record(row: Row, kept: bytes | None) -> tuple[bytes, bool]:
                if kept:
                    return kept, False
                if isinstance(row.ask, Result):
                    return self._form.record(row, row.ask), True
                async with slots:
                    result = await sender.send(row.ask)
                return self._form.record(row, result), result.error is not None

            try:
                async with asyncio.TaskGroup() as group:
                    ticker = group.create_task(self._tick())
                    await self._in_order(
                        (group.create_task(record(*each)) for each in rows), options.concurrency * _AHEAD
                    )
                    ticker.cancel()
            except* (UserError, OSError) as errors:
                raise errors.exceptions[0] from None
        self._progress.show(self._output.state.rows, self._output.state.failed)

    async def _in_order(self, tasks: Iterator[asyncio.Task[tuple[bytes, bool]]], ahead: int) -> None:
        window = deque(itertools.islice(tasks, ahead))
        while window:
            record, failed = await window.popleft()
            self._output.append(record, failed=failed)
            window.extend(itertools.islice(tasks, 1))

    async def _tick(self) -> None:
        while True:
            self._output.commit()
            self._progress.show(self._output.state.rows, self._output.state.failed)
            if not self._lives():
                raise UserError("the service has stopped. Run the same command to go on")
            await asyncio.sleep(_COMMIT_SECONDS)


def _uses_proxy() -> bool:
    """aiohttp reads proxy settings in a thread for every request, so it is asked to only if there are some."""
    return bool(getproxies().keys() & {"http", "https"})
