"""Calls to services, each on a connection of its own.

A Service chooses a pod for each connection, so a pool that kept them would keep a gateway's load on a few replicas.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple

from textgen_runtime.http.client import Client, Response
from textgen_runtime.http.errors import ApiError
from textgen_runtime.protocol.gateway import Backend
from textgen_runtime.router import discovery
from textgen_runtime.router.upstream import client_for

CLOSE = b"connection: close\r\n"
"""A header line for every call. The service then closes first, so it is not our ports that stay in TIME_WAIT."""

_ADDRESS_SECONDS = 2
# A Service leads to a pod that has died or turned unready for a moment longer, and a new connection may do better.
_MOST_TRIES = 3
_RETRY_WITHIN_SECONDS = 4


class _Lookup(NamedTuple):
    addresses: asyncio.Task[list[str]]
    stale_at: float


class Calls:
    def __init__(self) -> None:
        self._lookups: dict[str, _Lookup] = {}
        self._open: set[Client] = set()

    @contextlib.asynccontextmanager
    async def to(self, backend: Backend, send: Callable[[Client], Awaitable[Response]]) -> AsyncIterator[Response]:
        """Yields the response once its head is in. Raises OSError if the service gives none."""
        client = client_for(await self._address(backend.host), backend.port)
        self._open.add(client)
        try:
            with await _first_answer(client, send) as response:
                yield response
        finally:
            self._open.remove(client)
            client.close()

    def abort(self, error: ApiError) -> None:
        for client in self._open:
            client.abort(error)

    def forget_addresses(self) -> None:
        self._lookups.clear()

    async def _address(self, host: str) -> str:
        now, lookup = asyncio.get_running_loop().time(), self._lookups.get(host)
        if not lookup or (lookup.addresses.done() and now > lookup.stale_at):
            lookup = self._lookups[host] = _Lookup(
                asyncio.create_task(discovery.addresses(host)), now + _ADDRESS_SECONDS
            )
        if not (addresses := await asyncio.shield(lookup.addresses)):
            raise ConnectionError("DNS does not know the Service")
        return addresses[0]


async def _first_answer(client: Client, send: Callable[[Client], Awaitable[Response]]) -> Response:
    clock = asyncio.get_running_loop().time
    until = clock() + _RETRY_WITHIN_SECONDS
    for _ in range(_MOST_TRIES - 1):
        try:
            response = await send(client)
        except OSError:
            if clock() > until:
                raise
            continue
        if response.status != 503 or clock() > until:
            return response
        response.fail(ConnectionAbortedError())
    return await send(client)
