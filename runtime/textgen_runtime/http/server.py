"""The listening side: reads requests within bounds, and runs each as a task that is cancelled if its client leaves."""

import asyncio
from collections import deque
from typing import Protocol, cast

import httptools

from textgen_runtime.http.errors import ApiError, overloaded, quoted
from textgen_runtime.http.exchange import Exchange, Outlet

_MAX_HEAD_BYTES = 64 * 1024
_MAX_PIPELINED = 16
_BODY_BUDGET = 128 * 2**20  # all bodies held at once; one larger body may still come alone
_WRITE_BUFFER = 64 * 1024

# Seconds that a connection may stay in each state while no request of its own runs.
_IDLE = 120  # longer than load balancers keep theirs, so that they close first
_READING = 60
_CLOSING = 5


class App(Protocol):
    def screen(self, exchange: Exchange) -> int:
        """Given the head alone, return the most bytes that the body may have, or raise ApiError."""

    def refuse(self, exchange: Exchange, error: ApiError) -> None: ...

    async def serve(self, exchange: Exchange) -> None: ...


class Server:
    def __init__(self, app: App, idle_seconds: float = _IDLE) -> None:
        self.app = app
        self.idle_seconds = idle_seconds
        self.connections: set[_Connection] = set()
        self.held_bytes = 0
        self.winding_down = False
        self.draining = False
        self._emptied = asyncio.Event()

    async def listen(self, host: str | None, port: int) -> int:
        """Listen on one address, or on all if None. Returns the port, which matters when 0 was asked for."""
        loop = asyncio.get_running_loop()
        self._listener = await loop.create_server(lambda: _Connection(self, loop), host, port, backlog=4096)
        self._sweeper = asyncio.create_task(self._sweep())
        return int(self._listener.sockets[0].getsockname()[1])

    def wind_down(self) -> None:
        """Keep serving, but have every client reconnect, so that it lands on another pod."""
        self.winding_down = True
        for connection in self.connections:
            connection.outlet.last_reply = True

    async def drain(self) -> None:
        """Take no more connections, and wait for those that have a request under way."""
        self.wind_down()
        self.draining = True
        self._listener.close()
        for connection in list(self.connections):
            connection.close_if_idle()
        while self.connections:
            self._emptied.clear()
            await self._emptied.wait()

    def close(self) -> None:
        self._listener.close()
        self._sweeper.cancel()
        for connection in list(self.connections):
            connection.outlet.transport.abort()

    def forget(self, connection: "_Connection") -> None:
        self.connections.discard(connection)
        if not self.connections:
            self._emptied.set()

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(1)
            now = asyncio.get_running_loop().time()
            for connection in [each for each in self.connections if each.deadline < now]:
                connection.expire()


class _Connection(asyncio.Protocol):
    def __init__(self, server: Server, loop: asyncio.AbstractEventLoop) -> None:
        self._server = server
        self._loop = loop
        self._parser = httptools.HttpRequestParser(self)
        self._reading = False
        self._framing_bytes = 0  # received since the last part of a body, or the end of the last request
        self._url = b""
        self._headers: dict[bytes, bytes] = {}
        self._exchange: Exchange | None = None
        self._body = bytearray()
        self._body_limit = 0
        self._waiting: deque[tuple[Exchange, ApiError | None]] = deque()
        self._task: asyncio.Task[None] | None = None
        self._discarding = False
        self.deadline = loop.time() + server.idle_seconds

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.outlet = Outlet(cast(asyncio.Transport, transport))
        self.outlet.transport.set_write_buffer_limits(_WRITE_BUFFER)
        self.outlet.last_reply = self._server.winding_down
        self._server.connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._drop_waiting()
        if self._task:
            self._task.cancel()
        self._server.forget(self)
        del self._parser  # it refers back to us, and a cycle would wait for the garbage collector

    def pause_writing(self) -> None:
        self.outlet.set_congested(True)

    def resume_writing(self) -> None:
        self.outlet.set_congested(False)
        self._loop.call_soon(self._advance)  # not from here: the transport is in the middle of a write

    def eof_received(self) -> None:
        if self._reading and not self._task:
            self._give_up(ApiError("invalid_request", "the request ended before its head and body were complete"))

    def data_received(self, data: bytes) -> None:
        if self._discarding:
            return
        self._framing_bytes += len(data)
        unread = None
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            unread = data[upgrade.args[0] :]
        except httptools.HttpParserCallbackError as failure:
            if not isinstance(failure.__context__, ApiError):
                raise
            self._give_up(failure.__context__)
        except httptools.HttpParserError as failure:
            self._give_up(ApiError("invalid_request", f"the request is not HTTP/1.1: {failure}"))
        else:
            # httptools reports a header or a trailer only when it is complete, so an endless one shows only here.
            if self._framing_bytes > _MAX_HEAD_BYTES:
                self._give_up(_head_too_large())
        if unread is not None:
            self._decline_upgrade(unread)  # outside the `except`, which would replace an error's __context__

    def on_message_begin(self) -> None:
        self._reading = True
        self._url = b""
        self._headers = {}
        self.deadline = self._loop.time() + _READING

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._exchange is None:  # otherwise a trailer
            self._headers[name.lower()] = value.rstrip()

    def on_headers_complete(self) -> None:
        parser = self._parser
        if parser.should_upgrade():
            return
        current = parser.get_http_version() == "1.1"
        path = self._url.partition(b"?")[0].decode("latin-1")
        keep_alive = current and parser.should_keep_alive()
        self._exchange = Exchange(
            self.outlet, parser.get_method().decode(), path, self._headers, keep_alive=keep_alive, chunked=current
        )
        if self._framing_bytes > _MAX_HEAD_BYTES and len(self._url) + len(self._fields()) > _MAX_HEAD_BYTES:
            raise _head_too_large()
        self._framing_bytes = 0
        if len(self._waiting) >= _MAX_PIPELINED:
            raise overloaded(f"more than {_MAX_PIPELINED} requests are pipelined on this connection")
        self._body_limit = self._server.app.screen(self._exchange)
        self._check_size(int(self._headers.get(b"content-length", b"").lstrip(b"0") or 0))
        if (encoding := self._headers.get(b"content-encoding", b"identity")) != b"identity":
            cause = f"the body has the Content-Encoding {quoted(encoding.decode('latin-1'))}: send it uncompressed"
            raise ApiError("invalid_request", cause)
        if b"expect" in self._headers and current and not self._task:
            self.outlet.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, part: bytes) -> None:
        self._framing_bytes = 0
        self._body += part
        self._server.held_bytes += len(part)
        self._check_size(len(self._body))
        if self._server.held_bytes > _BODY_BUDGET + self._body_limit:
            raise overloaded("too many large requests are under way")

    def on_message_complete(self) -> None:
        self._framing_bytes = 0
        if exchange := self._exchange:
            exchange.body = bytes(self._body)
            self._body.clear()
            self._exchange = None
            self._reading = False
            self._waiting.append((exchange, None))
            self._advance()

    def close_if_idle(self) -> None:
        if not (self._task or self._reading or self._waiting):
            self._close()

    def expire(self) -> None:
        if self._task:
            return
        if self._reading:
            self._give_up(ApiError("invalid_request", f"the request was not complete after {_READING} seconds"))
        else:
            self.outlet.transport.abort()

    def _check_size(self, size: int) -> None:
        if size > self._body_limit:
            raise ApiError("request_too_large", f"the body exceeds limits.maxBodyBytes, which is {self._body_limit}")

    def _fields(self) -> bytes:
        return b"".join(b"%b: %b\r\n" % field for field in self._headers.items())

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client offers HTTP/2 on every request, and httptools then skips the body: read it again without."""
        if self._headers.pop(b"upgrade", None) is None:
            self._give_up(ApiError("invalid_request", "this is not a proxy"))
            return
        head = b"%b %b HTTP/1.1\r\n%b\r\n" % (self._parser.get_method(), self._url, self._fields())
        self._parser = httptools.HttpRequestParser(self)
        self.data_received(head + rest)

    def _give_up(self, error: ApiError) -> None:
        """Answer the request being read with an error. Where the next one would begin is then unknown."""
        exchange = self._exchange or Exchange(self.outlet, "", "", {}, keep_alive=False, chunked=False)
        exchange.keep_alive = False
        self._discarding, self._reading = True, False
        self._server.held_bytes -= len(self._body)
        self._body.clear()
        self._waiting.append((exchange, error))
        self._advance()

    def _advance(self) -> None:
        if self._task or not self._waiting or self.outlet.congested:  # replies that are not read must not pile up
            return
        exchange, error = self._waiting.popleft()
        if error is None:
            self._task = self._loop.create_task(self._server.app.serve(exchange))
            self._task.add_done_callback(lambda _: self._finished(exchange))
            return
        self._server.app.refuse(exchange, error)
        # Closing while the client still sends would reset the connection before it has read why.
        self.deadline = self._loop.time() + _CLOSING
        if not self.outlet.transport.is_closing():
            self.outlet.transport.write_eof()

    def _finished(self, exchange: Exchange) -> None:
        self._task = None
        self._server.held_bytes -= len(exchange.body)
        # A reply that began before the wind-down promised keep-alive, and its client may already be sending again.
        if not exchange.keep_alive or (self._server.draining and not self._waiting and not self._reading):
            self._close()
        else:
            self.deadline = self._loop.time() + self._server.idle_seconds
            self._advance()

    def _close(self) -> None:
        self.deadline = self._loop.time() + _READING  # for a client that does not read what is left
        self._discarding, self._reading = True, False
        self._drop_waiting()
        self.outlet.transport.close()

    def _drop_waiting(self) -> None:
        self._server.held_bytes -= len(self._body) + sum(len(exchange.body) for exchange, _ in self._waiting)
        self._body.clear()
        self._waiting.clear()


def _head_too_large() -> ApiError:
    return ApiError("request_too_large", f"the headers exceed {_MAX_HEAD_BYTES} bytes")
