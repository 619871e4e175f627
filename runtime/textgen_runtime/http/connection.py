"""One client's connection: reads requests within bounds, and runs each as a task that is cancelled if it leaves."""

import asyncio
import io
from collections import deque
from functools import partial
from typing import TYPE_CHECKING, Protocol, cast

import httptools

from textgen_runtime.http.budget import Account
from textgen_runtime.http.errors import ApiError, overloaded, quoted
from textgen_runtime.http.exchange import Exchange, Outlet
from textgen_runtime.http.pacing import SMALL

if TYPE_CHECKING:
    from textgen_runtime.http.server import Server

_MAX_HEAD_BYTES = 64 * 1024
_MAX_HEADERS = 256
_MAX_PIPELINED = 16
# A read that waits for its turn is in no account yet, so only so many smaller ones may.
_LARGE_READ = 16 * 1024
_MOST_PUT_OFF = 8192

# What a request costs in memory.
_REQUEST_BYTES = 16 * 1024
_HEADER_BYTES = 128
_BODY_COPIES = 3  # as it came, parsed, and as it is sent on

# Seconds that a connection may stay in each state while no request of its own runs.
_READING = 60
_CLOSING = 5
# A transfer that falls so many seconds behind this rate loses its memory, if another request needs that.
_STEADY_BYTES_A_SECOND = 512 * 1024
_SLOW_UPLOAD = 1
_SLOW_DOWNLOAD = 3


class App(Protocol):
    def screen(self, exchange: Exchange) -> int:
        """Given the head alone, return the most bytes that the body may have, or raise ApiError."""

    def refuse(self, exchange: Exchange, error: ApiError) -> None: ...

    async def serve(self, exchange: Exchange) -> None: ...


class Connection(asyncio.Protocol):
    def __init__(self, server: "Server", loop: asyncio.AbstractEventLoop, reuse_seconds: float) -> None:
        self._server = server
        self._loop = loop
        self._parser = httptools.HttpRequestParser(self)
        self._reading = False
        self._framing_bytes = 0  # received since the last part of a body, or the end of the last request
        self._url = b""
        self._headers: dict[bytes, bytes] = {}
        self._exchange: Exchange | None = None
        self._body = io.BytesIO()  # which hands its bytes over without a copy
        self._body_paid = self._body_limit = 0
        self._incoming = Account(server.budget)  # of the request being read
        self._unread: Account | None = None  # of a reply that is written, and waits for the client
        self._waiting: deque[tuple[Exchange, ApiError | None]] = deque()
        self._task: asyncio.Task[None] | None = None
        self._discarding = False
        self._put_off = False
        self._reuse_until = loop.time() + reuse_seconds
        self.deadline = loop.time() + server.idle_seconds

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.outlet = Outlet(cast(asyncio.Transport, transport))
        self.outlet.last_reply = self._server.winding_down
        if self._server.draining:  # since it was accepted, so it has missed the closing of idle connections
            self.deadline = self._loop.time() + _CLOSING
        if not self._server.accept(self):
            self._give_up(overloaded("this replica has too many open connections: try again shortly"))
            self._close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._drop_waiting()
        self._drop_unread()
        if self._task:
            self._task.cancel()
        self._server.forget(self)
        del self._parser  # it refers back to us, and a cycle would wait for the garbage collector

    def pause_writing(self) -> None:
        self.outlet.set_congested(True)

    def resume_writing(self) -> None:
        self.outlet.set_congested(False)
        self._drop_unread()
        self._loop.call_soon(self._advance)  # not from here: the transport is in the middle of a write

    def eof_received(self) -> bool:
        """Returns whether closing is put off, as thousands of clients may leave in one turn."""
        if self._reading and not self._task:
            self._give_up(ApiError("invalid_request", "the request ended before its head and body were complete"))
        pacer = self._server.budget.pacer
        if put_off := not pacer.allows(0):
            pacer.later(0, self.outlet.transport.close)
        return put_off

    def data_received(self, data: bytes) -> None:
        pacer = self._server.budget.pacer
        if len(data) <= SMALL or pacer.allows(len(data)):
            self._parse(data)
            return
        self.outlet.transport.pause_reading()
        if len(data) < _LARGE_READ and pacer.waiting < _MOST_PUT_OFF:
            self._put_off = True
            pacer.later(len(data), partial(self._read_on, data))  # thousands may have come in this one turn
        else:
            pacer.later(len(data), self._read_on)
            self._parse(data)

    def _parse(self, data: bytes) -> None:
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
            if self._reading or self._framing_bytes > _MAX_HEAD_BYTES:
                self._wait_for_the_rest(len(data))
        if unread is not None:
            self._decline_upgrade(unread)  # outside the `except`, which would replace an error's __context__

    def on_message_begin(self) -> None:
        self._reading, self.outlet.retiring = True, False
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
        target, _, query = self._url.partition(b"?")
        path = target.decode("latin-1")
        keep_alive = current and parser.should_keep_alive()
        self._exchange = Exchange(
            self.outlet, parser.get_method().decode(), path, self._headers, keep_alive=keep_alive, chunked=current
        )
        self._exchange.query = query
        head_bytes = self._framing_bytes  # or less: what came with the head has been counted too
        if head_bytes > _MAX_HEAD_BYTES:
            head_bytes = len(self._url) + len(self._fields())
        if head_bytes > _MAX_HEAD_BYTES or len(self._headers) > _MAX_HEADERS:
            raise _head_too_large()
        self._framing_bytes = 0
        if len(self._waiting) >= _MAX_PIPELINED:
            raise overloaded(f"more than {_MAX_PIPELINED} requests are pipelined on this connection")
        self._body_limit = self._server.app.screen(self._exchange)
        self._body_paid = int(self._headers.get(b"content-length", b"").lstrip(b"0") or 0)
        self._check_size(self._body_paid)
        if (encoding := self._headers.get(b"content-encoding", b"identity")) != b"identity":
            cause = f"the body has the Content-Encoding {quoted(encoding.decode('latin-1'))}: send it uncompressed"
            raise ApiError("invalid_request", cause)
        if self._body_limit:  # otherwise it is a limit of this kind of request alone
            self._server.budget.allow_bodies_of(self._body_limit)
        if self._incoming.size:
            self._incoming.settle()
        self._incoming.key = self._exchange.caller
        self._incoming.take(_REQUEST_BYTES + head_bytes + _BODY_COPIES * self._body_paid)
        if b"expect" in self._headers and current and not self._task:
            self.outlet.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, part: bytes) -> None:
        self._framing_bytes = 0
        self._body.write(part)
        if (unpaid := self._body.tell() - self._body_paid) > 0:  # it comes in chunks, with no length
            self._check_size(self._body.tell())
            self._incoming.take(_BODY_COPIES * unpaid)
            self._body_paid += unpaid

    def on_message_complete(self) -> None:
        self._framing_bytes = 0
        if exchange := self._exchange:
            exchange.body, self._body = self._body.getvalue(), io.BytesIO()
            exchange.account, self._incoming = self._incoming, Account(self._server.budget)
            self._exchange, self._url, self._headers = None, b"", {}
            self._reading = False
            if not self._unread:
                self._server.stalled.pop(self, None)
            self._waiting.append((exchange, None))
            self._advance()

    @property
    def is_transferring(self) -> bool:
        return bool(self._exchange or self._unread or self._put_off)

    def close_if_idle(self) -> None:
        if not (self._task or self._reading or self._waiting or self._put_off):
            self._close()

    def expire(self) -> None:
        if self._task:
            return
        if self._reading:
            self._give_up(ApiError("invalid_request", f"the request was not complete after {_READING} seconds"))
        else:
            self.outlet.transport.abort()

    def give_way(self, rival: Account, size: int, since: float, *, any_key: bool) -> None:
        """Frees what is held for a client that is slow, or that sends far more than the rival needs."""
        account = self._unread or self._incoming
        if account is rival or not (any_key or account.key == rival.key):
            return
        waited = self._loop.time() - since
        if self._unread:
            sent = account.size - self.outlet.transport.get_write_buffer_size()
            if waited - sent / _STEADY_BYTES_A_SECOND > _SLOW_DOWNLOAD:
                self.outlet.transport.abort()
                self._drop_unread()
        elif waited > _SLOW_UPLOAD or account.size > 2 * (rival.size + size):
            self._give_up(overloaded("other requests needed the memory before this one had arrived: try again shortly"))

    def _read_on(self, put_off: bytes = b"") -> None:
        self._put_off = False
        if not self.outlet.transport.is_closing():
            self.outlet.transport.resume_reading()
            if put_off:
                self._parse(put_off)

    def _wait_for_the_rest(self, received: int) -> None:
        # httptools reports a header or a trailer only when it is complete, so an endless one shows only here.
        if self._framing_bytes > _MAX_HEAD_BYTES or len(self._headers) > _MAX_HEADERS:
            self._give_up(_head_too_large())
            return
        now, stalled = self._loop.time(), self._server.stalled
        stalled[self] = min(now, stalled.get(self, now) + received / _STEADY_BYTES_A_SECOND)
        if (unpaid := self._framing_bytes + _HEADER_BYTES * len(self._headers) - self._incoming.size) > 0:
            try:
                self._incoming.take(unpaid)
            except ApiError as error:
                self._give_up(error)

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
        self._url, self._headers = b"", {}
        self._parser = httptools.HttpRequestParser(self)
        self._parse(head + rest)

    def _give_up(self, error: ApiError) -> None:
        """Answer the request being read with an error. Where the next one would begin is then unknown."""
        exchange = self._exchange or Exchange(self.outlet, "", "", {}, keep_alive=False, chunked=False)
        exchange.keep_alive = False
        self._discarding, self._reading = True, False
        self._drop_incoming()
        self._waiting.append((exchange, error))
        self._advance()

    def _advance(self) -> None:
        if self._task or not self._waiting or self.outlet.congested:  # replies that are not read must not pile up
            return
        exchange, error = self._waiting.popleft()
        if error is None:
            self._server.mark_busy(self)
            # A Service leads only a new connection to a new replica.
            self.outlet.retiring = self._loop.time() >= self._reuse_until and not (self._waiting or self._reading)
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
        self._server.mark_idle(self)
        exchange.body = b""
        if self.outlet.congested and not self.outlet.transport.is_closing():
            exchange.account.settle(self.outlet.backlog)
            self._unread = exchange.account
            self._server.stalled[self] = self._loop.time()
        else:
            exchange.account.settle()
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
        self._drop_incoming()
        for exchange, _ in self._waiting:
            exchange.account.settle()
        self._waiting.clear()

    def _drop_incoming(self) -> None:
        self._body = io.BytesIO()
        self._exchange, self._url, self._headers = None, b"", {}
        self._incoming.settle()
        if not self._unread:
            self._server.stalled.pop(self, None)

    def _drop_unread(self) -> None:
        if self._unread:
            self._unread.settle()
            self._unread = None
            if not self._reading:
                self._server.stalled.pop(self, None)


def _head_too_large() -> ApiError:
    return ApiError("request_too_large", f"the headers exceed {_MAX_HEAD_BYTES} bytes or {_MAX_HEADERS} fields")
