"""Tells a dead or hung engine from a slow one.

An engine's health route reads a flag, and stays green over a dead device. So hung means: work is owed, and there is no
sign of progress. The signs, from cheap to dear: bytes of a reply; the engine's own counters, which also move while it
writes a reply that is not streamed, and its gauges, which move while it reads a long prompt; and the answer to a
small request of our own.
"""

import asyncio
import contextlib
import time
from enum import Enum

from textgen_runtime.http.errors import ApiError
from textgen_runtime.models.profile import Task
from textgen_runtime.server.engine import pooling
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.engine.client import Engine
from textgen_runtime.server.request import Settings

_POLL_SECONDS = 0.25


class Health(Enum):
    UP = "up"
    GONE = "gone"
    """Nothing listens: it is starting, or it has died."""
    UNWELL = "unwell"
    SILENT = "silent"
    RESTARTED = "restarted"
    """It answers, but it is not the process that was warmed."""


class Watchdog:
    def __init__(self, engine: Engine, hang_seconds: float, task: Task) -> None:
        self._engine = engine
        self._task = task
        self._hang_seconds = hang_seconds
        # A process that does not even answer its health route needs less benefit of the doubt than a slow device.
        self._patience = hang_seconds / 3
        self._last_up = time.monotonic()

    @property
    def long_silent(self) -> bool:
        return time.monotonic() - self._last_up > self._hang_seconds

    async def health(self) -> Health:
        try:
            async with asyncio.timeout(self._patience):
                status, _ = await self._engine.fetch(self._engine.dialect.health_path.encode())
        except TimeoutError:
            return Health.SILENT
        except ApiError as error:
            if error.code != "overloaded":  # that is our own lack of sockets, and says nothing of the engine
                return Health.GONE
        else:
            if status >= 500:
                return Health.UNWELL
        self._last_up = time.monotonic()
        return Health.UP

    async def until_up(self) -> None:
        while await self.health() is not Health.UP:  # noqa: ASYNC110 (another process has no event to wait on)
            await asyncio.sleep(_POLL_SECONDS)

    async def until_down(self) -> Health:
        """One lost health check must not cut every reply, so an engine that still sends tokens counts as up."""
        while True:
            progress = self._engine.progress
            health = await self.health()
            await asyncio.sleep(4 * _POLL_SECONDS if health is Health.UP else _POLL_SECONDS)
            if self._engine.progress != progress:
                self._last_up = time.monotonic()
            elif health is not Health.UP:
                return health

    async def until_stalled(self) -> Health:
        engine = self._engine
        while True:
            begun, progress = engine.begun, engine.progress
            await asyncio.sleep(self._patience)
            # A request whose client gave up is owed too: impatient clients must not hide a hang.
            owed = engine.under_way > 0 or engine.begun != begun
            if owed and engine.progress == progress and not await self.works():
                return Health.UNWELL

    async def until_restarted(self, counted: float) -> Health:
        """For a restart that no health check saw: the engine's count of tokens has fallen below `counted`."""
        connections = self._engine.connections_made
        while True:
            await asyncio.sleep(4 * _POLL_SECONDS)
            made = self._engine.connections_made  # only a new connection can lead to a new process
            if made != connections and (now := await self.tokens_counted()) is not None:
                if now < counted:
                    return Health.RESTARTED
                connections, counted = made, now

    async def until_revived(self) -> None:
        """Returns when a hung engine generates again, or has been ended."""
        while await self.health() is not Health.GONE:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(4 * _POLL_SECONDS + self._patience / 10):
                    if await self._answers():
                        return
            await asyncio.sleep(_POLL_SECONDS)

    async def works(self) -> bool:
        progress, dialect = self._engine.progress, self._engine.dialect
        signs = (*dialect.progress_metrics, *dialect.activity_metrics)
        before = await self._samples(signs)
        try:
            async with asyncio.timeout(self._hang_seconds - self._patience):
                if await self._answers():
                    return True
                await asyncio.sleep(self._hang_seconds)
        except TimeoutError:
            pass  # a full engine makes our request wait too
        return self._engine.progress != progress or await self._samples(signs) not in (before, None)

    async def tokens_counted(self) -> float | None:
        """The sum of the engine's own counters of progress. None if it cannot say just now."""
        samples = await self._samples(self._engine.dialect.progress_metrics)
        return None if samples is None else sum(samples)

    async def _samples(self, names: tuple[str, ...]) -> list[float] | None:
        with contextlib.suppress(TimeoutError, ApiError, ValueError):
            async with asyncio.timeout(self._patience):
                status, text = await self._engine.fetch(b"/metrics")
            if status < 500:
                lines = text.decode(errors="replace").splitlines()
                return [float(line.rpartition(" ")[2]) for line in lines if line.startswith(names)]
        return None

    async def _answers(self) -> bool:
        try:
            if self._task == "embed":
                await anext(pooling.embed(self._engine, ["Hi"], {}))
            elif self._task == "rerank":
                await anext(pooling.score(self._engine, "Hi", ["Hi"], {}))
            else:
                await self._engine.generate(EngineCall("Hi", Settings(max_tokens=1)))
        except ApiError as error:
            return error.code == "overloaded"
        return True
