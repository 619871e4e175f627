"""The admin port: probes for both containers, status for the operator, and metrics."""

import asyncio
import contextlib
from collections.abc import Callable

from textgen_runtime.http.errors import ApiError
from textgen_runtime.http.exchange import Exchange
from textgen_runtime.protocol.pod import RuntimeStatus, State
from textgen_runtime.server.engine.adapters import bounded
from textgen_runtime.server.engine.client import Engine
from textgen_runtime.server.lifecycle import Lifecycle
from textgen_runtime.server.metrics import Metrics
from textgen_runtime.server.origins import Origins

_ENGINE_METRICS_SECONDS = 2


class Admin:
    def __init__(
        self,
        lifecycle: Lifecycle,
        status: Callable[[], RuntimeStatus],
        metrics: Metrics,
        engine: Engine,
        pages: Origins,
    ) -> None:
        self._lifecycle = lifecycle
        self._status = status
        self._metrics = metrics
        self._engine = engine
        self._pages = pages
        self._probes: dict[str, Callable[[], bool]] = {
            "/healthz": lambda: True,
            "/readyz": lambda: lifecycle.state is State.READY,
            "/engine/started": lambda: lifecycle.engine_started,
            "/engine/alive": lambda: lifecycle.engine_alive,
        }

    def screen(self, exchange: Exchange) -> int:
        self._pages.require_own_name(exchange)
        return 0

    def refuse(self, exchange: Exchange, error: ApiError) -> None:
        exchange.reply(error.status, error.message.encode(), "text/plain")

    async def serve(self, exchange: Exchange) -> None:
        if probe := self._probes.get(exchange.path):
            exchange.reply(200 if probe() else 503, f"{self._lifecycle.state}\n".encode(), "text/plain")
        elif exchange.path == "/engine/released":
            await self._lifecycle.until_engine_released()
            exchange.reply(200, b"released\n", "text/plain")
        elif exchange.path == "/status":
            exchange.reply(200, self._status().model_dump_json().encode())
        elif exchange.path == "/metrics":
            theirs = await self._engine_metrics()
            exchange.reply(200, self._metrics.exposition() + theirs, "text/plain; version=0.0.4; charset=utf-8")
        else:
            self.refuse(exchange, ApiError("not_found", "no such route\n"))

    async def _engine_metrics(self) -> bytes:
        """Ours matter most when the engine has none to give."""
        with contextlib.suppress(TimeoutError, ApiError):
            async with asyncio.timeout(_ENGINE_METRICS_SECONDS):
                status, text = await self._engine.fetch(b"/metrics")
            if status == 200:
                return bounded(text, self._engine.dialect.name)
        return b""
