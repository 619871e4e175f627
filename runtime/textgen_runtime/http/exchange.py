"""One request and the means to answer it, whole or as a stream."""

import asyncio
from collections.abc import Callable
from http import HTTPStatus

from textgen_runtime.http.budget import UNLIMITED

WRITE_BUFFER = 64 * 1024
_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n" for status in HTTPStatus}


class Outlet:
    """The writing side of a connection, which its exchanges use in turn."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        transport.set_write_buffer_limits(WRITE_BUFFER)
        self.last_reply = False
        """The connection closes after the reply that is begun next."""
        self.retiring = False
        """The same, but only for its age, and so taken back if the client sends another request first."""
        self.congested = False
        self.backlog = 0
        """Bytes of the writes that are held while it is congested. Each is held whole until the last of it has gone."""
        self._cleared = asyncio.Event()

    def write(self, data: bytes) -> None:
        if self.transport.is_closing():
            return
        if len(data) < 2 * WRITE_BUFFER:
            self.transport.write(data)
        else:  # with its end apart, so that the whole is never held for a rest too small to count as congestion
            self.transport.write(memoryview(data)[:-WRITE_BUFFER])
            self.transport.write(data[-WRITE_BUFFER:])
        if self.congested:
            self.backlog += len(data)

    def set_congested(self, congested: bool) -> None:
        self.congested = congested
        if congested:
            self._cleared.clear()
        else:
            self.backlog = 0
            self._cleared.set()

    async def cleared(self) -> None:
        await self._cleared.wait()


class Exchange:
    def __init__(
        self, outlet: Outlet, method: str, path: str, headers: dict[bytes, bytes], *, keep_alive: bool, chunked: bool
    ) -> None:
        self.outlet = outlet
        self.method = method
        self.path = path
        self.query = b""
        self.headers = headers
        """By lower-case name."""
        self.body = b""
        self.caller = ""
        """Who the request's memory is counted against. The app may say so when it screens the head."""
        self.account = UNLIMITED
        self.keep_alive = keep_alive
        self.reply_headers: dict[str, str] = {}
        """Written as they are: never put a user's text here unchecked."""
        self.late_headers: Callable[[], dict[str, str]] = dict
        """Gives more of them at the moment when the reply begins."""
        self.status = 0
        """0 until the reply has begun."""
        self._chunked = chunked

    def reply(self, status: int, body: bytes, content_type: str = "application/json") -> None:
        head = self._head(status, f"content-type: {content_type}\r\ncontent-length: {len(body)}\r\n")
        if self.method == "HEAD":
            self.outlet.write(head)
        elif len(body) < WRITE_BUFFER:
            self.outlet.write(head + body)
        else:
            self.outlet.write(head)
            self.outlet.write(body)

    def open_stream(self, content_type: str, status: int = 200) -> None:
        framing = "transfer-encoding: chunked\r\n" if self._chunked else ""
        self.keep_alive &= self._chunked
        self.outlet.write(self._head(status, f"content-type: {content_type}\r\n{framing}"))

    def send(self, data: bytes) -> None:
        self.outlet.write(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data)

    def close_stream(self) -> None:
        if self._chunked:
            self.outlet.write(b"0\r\n\r\n")

    def _head(self, status: int, fields: str) -> bytes:
        self.status = status
        self.keep_alive &= not (self.outlet.last_reply or self.outlet.retiring)
        for name, value in (self.reply_headers | self.late_headers()).items():
            fields += f"{name}: {value}\r\n"
        if not self.keep_alive:
            fields += "connection: close\r\n"
        return f"{_STATUS_LINES[status]}{fields}\r\n".encode()
