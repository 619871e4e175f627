"""The listening side: takes connections within the limit on descriptors, and ends those that hold too much."""

import asyncio
import contextlib
import math
import random
import socket
import time
from itertools import islice
from typing import NamedTuple

from textgen_runtime.http.budget import Account, Budget, descriptors
from textgen_runtime.http.connection import App, Connection

__all__ = ["App", "Server"]

_IDLE_SECONDS = 120  # longer than load balancers keep theirs, so that they close first
_BACKLOG = 4096
_ACCEPTS_TO_A_TURN = 8
_CANDIDATES = 64  # of which one that is silent is closed rather than one that is sending or reading
_UNSENT_BYTES = 128 * 1024
_RECLAIM_PAUSE_SECONDS = 0.02


class _Reclaim(NamedTuple):
    key: str
    size: int
    at: float


class Server:
    def __init__(
        self,
        app: App,
        idle_seconds: float = _IDLE_SECONDS,
        *,
        descriptor_share: float = 0.9,
        reuse_seconds: float = math.inf,
    ) -> None:
        """A connection is closed after the first reply that begins once it is about `reuse_seconds` old."""
        self.app = app
        self.idle_seconds = idle_seconds
        self.budget = Budget(self._reclaim)
        self.winding_down = False
        self.draining = False
        self._descriptor_share = descriptor_share
        self._reuse_seconds = reuse_seconds
        self._connections: set[Connection] = set()
        # Those with no request running, the oldest first: before their first, and after one.
        self._unused: dict[Connection, None] = {}
        self._idle: dict[Connection, None] = {}
        self.stalled: dict[Connection, float] = {}
        """Those that hold memory until their client sends or reads more, and since when."""
        self._emptied = asyncio.Event()
        self._failed_reclaim = _Reclaim("", 0, -math.inf)

    async def listen(self, host: str | None, port: int) -> int:
        """Listen on one address, or on all if None. Returns the port, which matters when 0 was asked for."""
        loop = asyncio.get_running_loop()

        def connection() -> Connection:
            return Connection(self, loop, self._reuse_seconds * random.uniform(0.75, 1.25))

        if host in (None, "::") and socket.has_dualstack_ipv6():
            both = socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True)
            first = await loop.create_server(connection, sock=both, backlog=_BACKLOG)
        else:
            first = await loop.create_server(connection, host, port, backlog=_BACKLOG)
        self._listeners = [first]
        for each in first.sockets:
            # Or the kernel would take megabytes for each client that does not read, which count against a container.
            with contextlib.suppress(AttributeError, OSError):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
            # libuv accepts one connection from each descriptor in a turn of the loop. With a single one, a new client
            # of a busy server would wait a whole turn for every connection ahead of it.
            for _ in range(_ACCEPTS_TO_A_TURN - 1):
                self._listeners.append(await loop.create_server(connection, sock=each.dup(), backlog=_BACKLOG))
        self._sweeper = asyncio.create_task(self._sweep())
        return int(first.sockets[0].getsockname()[1])

    def wind_down(self) -> None:
        """Keep serving, but have every client reconnect, so that it lands on another pod."""
        self.winding_down = True
        for connection in self._connections:
            connection.outlet.last_reply = True

    async def drain(self) -> None:
        """Take no more connections, and wait for those that have a request under way."""
        self.wind_down()
        self.draining = True
        self._stop_listening()
        for connection in list(self._connections):
            connection.close_if_idle()
        while self._connections:
            self._emptied.clear()
            await self._emptied.wait()

    async def drain_within(self, seconds: float) -> bool:
        """Returns whether every request has ended in that time."""
        try:
            await asyncio.wait_for(self.drain(), seconds)
        except TimeoutError:
            return False
        return True

    def close(self) -> None:
        self._stop_listening()
        self._sweeper.cancel()
        for connection in list(self._connections):
            connection.outlet.transport.abort()

    def accept(self, connection: Connection) -> bool:
        """At the limit, one with no request running is closed for the new one. False if there is no such one."""
        if len(self._connections) >= descriptors(self._descriptor_share):
            # From the larger group, so that a flood of either kind displaces its own.
            if not (group := max(self._idle, self._unused, key=len)):
                return False
            candidates = [*islice(group, _CANDIDATES), *islice(self._unused, 1), *islice(self._idle, 1)]
            oldest = next((each for each in candidates if not each.is_transferring), candidates[0])
            oldest.outlet.transport.abort()
            self.forget(oldest)
        self._connections.add(connection)
        self._unused[connection] = None
        return True

    def mark_busy(self, connection: Connection) -> None:
        self._unused.pop(connection, None)
        self._idle.pop(connection, None)

    def mark_idle(self, connection: Connection) -> None:
        if connection in self._connections:
            self._idle[connection] = None

    def forget(self, connection: Connection) -> None:
        self.mark_busy(connection)
        self.stalled.pop(connection, None)
        self._connections.discard(connection)
        if not self._connections:
            self._emptied.set()

    def _stop_listening(self) -> None:
        for listener in self._listeners:
            listener.close()

    def _reclaim(self, account: Account, size: int) -> None:
        """Ends the slowest uploads and unread replies, until the account can take that much."""
        this, last = _Reclaim(account.key, account.size + size, time.monotonic()), self._failed_reclaim
        if this.key == last.key and this.size >= last.size and this.at - last.at < _RECLAIM_PAUSE_SECONDS:
            return  # or each refusal in a flood would go through every upload again
        for connection, since in list(self.stalled.items()):
            connection.give_way(account, size, since, any_key=account.is_within_share(size))
            if account.fits(size):
                return
        self._failed_reclaim = this

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(1)
            now = asyncio.get_running_loop().time()
            for connection in [each for each in self._connections if each.deadline < now]:
                connection.expire()
