"""The calling side: a pool of keep-alive connections to one server."""

import asyncio
import contextlib
import errno
import io
import socket
from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from types import TracebackType
from typing import Self, cast
from urllib.parse import urlsplit

import httptools

from textgen_runtime.http import budget
from textgen_runtime.http.errors import overloaded

_READ_BUFFER = 64 * 1024
_IN_TRANSIT = 2**20  # the parts of a large reply that are on their way to the whole
_CONNECT_SECONDS = 10
_REUSE_SECONDS = 4  # uvicorn, which the engines run on, closes a connection that has been idle for 5

passed_on: ContextVar[bytes] = ContextVar("passed_on", default=b"")
"""Header lines for every request that the running task sends."""


class Client:
    """Failures are OSError, an ApiError for a lack of our own memory or descriptors, or what was given to `abort`."""

    def __init__(self, url: str, connect_seconds: float = _CONNECT_SECONDS) -> None:
        self._connect_seconds = connect_seconds
        parts = urlsplit(url)
        self._tls = parts.scheme == "https"
        self._address = (parts.hostname or "", parts.port or (443 if self._tls else 80))
        self._prefix = parts.path.rstrip("/").removesuffix("/v1").encode()
        self._host = parts.netloc.rpartition("@")[2].encode()
        self._idle: deque[Response] = deque()
        self._busy: set[Response] = set()
        self.connections_made = 0

    def send(self, path: bytes, body: bytes | None = None) -> Awaitable["Response"]:
        """GET, or POST of JSON. Returns once the head is in. Use the response as a context manager."""
        fields = b"content-type: application/json\r\n" + passed_on.get()
        return self.request(b"GET" if body is None else b"POST", path, fields, body or b"")

    async def request(self, method: bytes, path: bytes, fields: bytes, body: bytes) -> "Response":
        """As `send`, with any method, and with these header lines beside the host and the length."""
        head = b"%b %b%b HTTP/1.1\r\nhost: %b\r\ncontent-length: %d\r\n%b\r\n" % (
            method,
            self._prefix,
            path,
            self._host,
            len(body),
            fields,
        )
        request = [head, body] if len(body) > _READ_BUFFER else [head + body]
        loop = asyncio.get_running_loop()
        if reused := self._reusable(loop.time()):
            # The server may have closed it just now. It has sent no reply, and our requests change nothing there.
            with contextlib.suppress(ConnectionError):
                return await self._ask(reused, request)
        return await self._ask(await self._connect(loop), request)

    def abort(self, error: Exception) -> None:
        """End every request under way with this error."""
        for response in list(self._busy):
            response.fail(error)

    def close(self) -> None:
        for response in (*self._idle, *self._busy):
            response.transport.abort()

    def release(self, response: "Response", now: float) -> None:
        self._busy.discard(response)
        if response.reusable:
            response.idle_since = now
            self._idle.append(response)
        else:
            response.transport.abort()  # which is also how an engine learns to stop generating

    async def _connect(self, loop: asyncio.AbstractEventLoop) -> "Response":
        try:
            async with asyncio.timeout(self._connect_seconds):
                host, port = self._address
                _, fresh = await loop.create_connection(lambda: Response(self, loop), host, port, ssl=self._tls or None)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):  # which says nothing of the server
                raise overloaded("this replica has too many open connections: try again shortly") from None
            raise
        self.connections_made += 1
        return fresh

    def _reusable(self, now: float) -> "Response | None":
        idle = self._idle
        while idle and idle[0].idle_since < now - _REUSE_SECONDS:
            idle.popleft().transport.close()
        while idle:
            if (response := idle.pop()).reusable:
                return response
        return None

    async def _ask(self, response: "Response", request: list[bytes]) -> "Response":
        self._busy.add(response)
        try:
            await response.begin(request)
        except BaseException:
            response.__exit__(None, None, None)
            raise
        return response


class Response(asyncio.Protocol):
    """A connection, seen as the response that it currently carries."""

    def __init__(self, client: Client, loop: asyncio.AbstractEventLoop) -> None:
        self._client = client
        self._loop = loop
        self._parser = httptools.HttpResponseParser(self)
        self._waiter: asyncio.Future[None] | None = None
        self._relay: Callable[[bytes], bool] | None = None
        self._buffer = b""
        self._paused = False
        self._complete = False
        self._error: Exception | None = None
        self._account = budget.UNLIMITED
        self._gathered = 0  # bytes of this response that the account has been charged for
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        """By lower-case name."""
        self.reusable = False
        self.idle_since = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.reusable &= not self._paused
        if self._gathered:
            self._account.give_back(self._gathered)
            self._gathered = 0
        self._client.release(self, self._loop.time())

    async def begin(self, request: list[bytes]) -> None:
        self._buffer, self._complete, self.status, self.reusable = b"", False, 0, False
        self.headers = {}
        self._account = budget.current.get()
        if self.transport.is_closing():
            raise ConnectionResetError("the connection was closed")
        for part in request:
            self.transport.write(part)
        while not self.status:
            await self._more()

    async def read(self, relay: Callable[[bytes], bool] | None = None) -> bytes:
        """What has arrived since the last call, waiting if nothing has. Empty at the end.

        While this waits, what arrives goes to `relay` instead, for as long as that returns True. It spares waking a
        task for each token. What `relay` raises is raised here.
        """
        data = await self._read(relay)
        if self._account.keeps_streams:
            self._charge(len(data))
        return data

    async def read_all(self) -> bytes:
        part = await self._read(None)
        if self._complete:
            return part
        whole = io.BytesIO()  # a list of parts would leave the heap in pieces that no later reply fits
        announced = int(self.headers.get(b"content-length", 0))
        while part:
            whole.write(part)
            if (size := max(announced, whole.tell())) > _READ_BUFFER and size + _IN_TRANSIT > self._gathered:
                # At once, or else in large steps. If many replies grew a little at a time, all would get halfway and
                # then fail, and would keep their places at the engine until then.
                self._charge(size + 2 * _IN_TRANSIT)
            await self._account.pace(len(part))
            part = await self._read(None)
        await self._account.pace(whole.tell())  # for the caller, who goes on to parse it
        return whole.getvalue()

    def fail(self, error: Exception) -> None:
        self._error = self._error or error
        self.reusable = False
        self.transport.abort()
        self._wake()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        with contextlib.suppress(OSError):  # left alone, the kernel's buffer grows to megabytes for each connection
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _READ_BUFFER)

    def connection_lost(self, exc: Exception | None) -> None:
        self.fail(ConnectionResetError("the connection was closed"))
        del self._parser  # it refers back to us, and a cycle would wait for the garbage collector

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.fail(ConnectionError("the reply is not HTTP"))
        if self._relay and self._buffer and not self._complete:
            data, self._buffer = self._buffer, b""
            try:
                if not self._relay(data):
                    self._relay = None
            except Exception as error:
                self.fail(error)
            return
        if len(self._buffer) > _READ_BUFFER and not self._paused and not self.transport.is_closing():
            self._paused = True
            self.transport.pause_reading()
        self._wake()

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()

    def on_body(self, part: bytes) -> None:
        self._buffer += part

    def on_message_complete(self) -> None:
        self._complete = True
        self.reusable = self._parser.should_keep_alive()

    async def _read(self, relay: Callable[[bytes], bool] | None) -> bytes:
        self._relay = relay
        try:
            while not self._buffer and not self._complete:
                await self._more()
        finally:
            self._relay = None
        data, self._buffer = self._buffer, b""
        if self._paused and not self.transport.is_closing():
            self._paused = False
            self.transport.resume_reading()
        return data

    def _charge(self, size: int) -> None:
        self._account.take(size)
        self._gathered += size

    def _more(self) -> asyncio.Future[None]:
        if self._error:
            raise self._error
        self._waiter = self._loop.create_future()
        return self._waiter

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter is not None and not waiter.done():
            waiter.set_result(None)
