"""One pass over the rows: they go out as slots come free, and are written as their turn comes."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import aiohttp

from textgen_cli.batch.answerer import Answerer
from textgen_cli.batch.formats import OpenAi
from textgen_cli.batch.journal import Journal
from textgen_cli.batch.outputs import Output
from textgen_cli.batch.progress import Progress
from textgen_cli.batch.rows import Result, Row
from textgen_cli.batch.sender import Sender
from textgen_cli.batch.settings import Settings
from textgen_cli.console import UserError
from textgen_cli.endpoint import Endpoint

_AHEAD = 16  # times the concurrency: how far the rows may run ahead of a slow one, which bounds the memory
_COMMIT_SECONDS = 1
_REPLY_SECONDS = 3600

_Record = tuple[bytes, Result | None]


@dataclass(frozen=True, slots=True)
class Pass:
    journal: Journal
    output: Output
    progress: Progress
    endpoint: Endpoint
    lives: Callable[[], bool]

    async def run(self, rows: Iterable[tuple[Row, bytes | None]], settings: Settings, concurrency: int) -> None:
        """Each row comes with its earlier record, if that is to be kept."""
        slots = asyncio.Semaphore(concurrency)
        timeout = aiohttp.ClientTimeout(total=_REPLY_SECONDS, sock_connect=30)
        connector = aiohttp.TCPConnector(limit=0)
        form = self.output.format
        proxied = self.endpoint.proxied  # With `trust_env`, aiohttp reads the settings in a thread for every request.
        async with aiohttp.ClientSession(connector=connector, timeout=timeout, trust_env=proxied) as session:
            sender = Sender(session, self.endpoint, self.progress.waiting)
            answerer = Answerer(sender, settings, several_choices=isinstance(form, OpenAi))

            async def record(number: int, row: Row, kept: bytes | None) -> _Record:
                if kept:
                    return kept, None
                if isinstance(row.ask, Result):
                    return form.record(number, row, row.ask), row.ask
                async with slots:
                    result = await answerer.answer(row.ask)
                return form.record(number, row, result), result

            numbered = enumerate(rows, self.journal.state.rows + 1)
            try:
                async with asyncio.TaskGroup() as group:
                    ticker = group.create_task(self._tick())
                    tasks = (group.create_task(record(number, *each)) for number, each in numbered)
                    await self._in_order(tasks, concurrency * _AHEAD)
                    ticker.cancel()
            except* (UserError, OSError) as errors:
                raise errors.exceptions[0] from None
        self.progress.show(self.journal.state.rows, self.journal.state.failed)

    async def _in_order(self, tasks: Iterator[asyncio.Task[_Record]], ahead: int) -> None:
        window = deque(itertools.islice(tasks, ahead))
        while window:
            self.journal.append(*await window.popleft())
            window.extend(itertools.islice(tasks, 1))

    async def _tick(self) -> None:
        while True:
            self.journal.commit()
            self.output.follow(self.journal)
            self.progress.show(self.journal.state.rows, self.journal.state.failed)
            if not self.lives():
                raise UserError("the service has stopped. Run the same command to go on")
            await asyncio.sleep(_COMMIT_SECONDS)
