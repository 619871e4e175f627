"""Sends one request, and tells a fault of the row from a fault of the service.

A row's own fault is returned. A service that is busy, restarting or gone is waited for, however many rows are
waiting, so that a rollout fails none of them.
"""

import asyncio
import random
import time
from collections.abc import Callable

import aiohttp
import msgspec

from textgen_cli.batch.rows import Ask, Exchange
from textgen_cli.console import UserError
from textgen_cli.endpoint import Endpoint, explain

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 20
_OUTAGE_SECONDS = 30 * 60  # a large model can take this long to start again
_TRIES = 6  # for a 5xx that may be this row's doing
_SERVICE_BUSY = (429, 503)
_SERVICE_REFUSES = (401, 403)


class Sender:
    def __init__(self, session: aiohttp.ClientSession, endpoint: Endpoint, waiting: Callable[[str], None]) -> None:
        self._session = session
        self._endpoint = endpoint
        self._waiting = waiting
        self._last_answer = time.monotonic()

    async def send(self, ask: Ask) -> Exchange:
        body, failures = msgspec.json.encode(ask.body), 0
        pause = _FIRST_PAUSE
        while True:
            exchange, asked_pause = await self._post(ask.path, body)
            status = exchange.status
            if status == 200:
                self._last_answer = time.monotonic()
                return exchange
            cause = explain(status, exchange.body) if status else exchange.body.decode()
            if status in _SERVICE_REFUSES:
                raise UserError(cause)
            outage = time.monotonic() - self._last_answer > _OUTAGE_SECONDS
            if status and status not in _SERVICE_BUSY:
                failures += 1
                # A gateway answers 502 or 504 for a service that is down, so those count only while it is up.
                # A row that always times out holds up the rest for longer than an outage, before its tries are used.
                if status < 500 or ((failures >= _TRIES or outage) and await self._service_is_up()):
                    self._last_answer = time.monotonic()
                    return exchange
            if outage:
                raise UserError(f"the service has answered no row for {_OUTAGE_SECONDS // 60} minutes ({cause})")
            self._waiting(cause)
            await asyncio.sleep(max(asked_pause, pause) * random.uniform(1, 1.5))
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _post(self, path: str, body: bytes) -> tuple[Exchange, float]:
        """Returns the reply, whose status is 0 if the connection failed, and the pause that it asks for."""
        headers = {**self._endpoint.headers, "content-type": "application/json"}
        try:
            async with self._session.post(self._endpoint.url + path, data=body, headers=headers) as reply:
                asked = reply.headers.get("retry-after", "")
                exchange = Exchange(reply.status, await reply.read(), reply.headers.get("x-request-id", ""))
                return exchange, min(int(asked), 60) if asked.isdecimal() else 0
        except (aiohttp.ClientError, TimeoutError) as error:
            return Exchange(0, f"no answer: {str(error) or type(error).__name__}".encode()), 0

    async def _service_is_up(self) -> bool:
        try:
            async with self._session.get(f"{self._endpoint.url}/health", headers=self._endpoint.headers) as reply:
                return reply.status == 200
        except (aiohttp.ClientError, TimeoutError):
            return False
