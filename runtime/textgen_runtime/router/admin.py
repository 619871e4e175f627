"""The admin port: probes, status for the operator, and metrics."""

import asyncio
import contextlib
import re

from textgen_runtime.http.errors import ApiError
from textgen_runtime.http.exchange import Exchange
from textgen_runtime.router.routing import Routing

_WAIT = re.compile(rb"wait=(\d{1,6}(?:\.\d+)?)")
_LONGEST_WAIT_SECONDS = 10


class Admin:
    def __init__(self, routing: Routing) -> None:
        self._routing = routing
        self.draining = False

    def screen(self, exchange: Exchange) -> int:
        return 0

    def refuse(self, exchange: Exchange, error: ApiError) -> None:
        exchange.reply(error.status, error.message.encode(), "text/plain")

    async def serve(self, exchange: Exchange) -> None:
        match exchange.path:
            case "/healthz":
                exchange.reply(200, b"alive\n", "text/plain")
            case "/readyz" if self.draining:
                exchange.reply(503, b"draining\n", "text/plain")
            case "/readyz" if not self._routing.ready:
                exchange.reply(503, b"starting\n", "text/plain")
            case "/readyz":
                exchange.reply(200, b"ready\n", "text/plain")
            case "/status":
                await self._wait_if_asked(exchange.query)
                status = self._routing.status().model_copy(update={"draining": self.draining})
                exchange.reply(200, status.model_dump_json().encode())
            case "/metrics":
                exchange.reply(200, self._routing.metrics.exposition(), "text/plain; version=0.0.4; charset=utf-8")
            case _:
                self.refuse(exchange, ApiError("not_found", "no such route\n"))

    async def _wait_if_asked(self, query: bytes) -> None:
        if not self.draining and (wait := _WAIT.fullmatch(query)):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(float(wait[1]), _LONGEST_WAIT_SECONDS)):
                    await self._routing.until_demand()
