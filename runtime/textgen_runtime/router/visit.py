"""One caller's request at the router, and the ways to answer it: with a pod's reply, heartbeats, or an error."""

import asyncio
import time
from types import TracebackType
from typing import Self

import msgspec

from textgen_runtime.http.client import Response
from textgen_runtime.http.errors import ApiError
from textgen_runtime.http.exchange import WRITE_BUFFER, Exchange
from textgen_runtime.router.metrics import Metrics
from textgen_runtime.router.stream_errors import error_event
from textgen_runtime.router.upstream import OF_ONE_CONNECTION
from textgen_runtime.server import log
from textgen_runtime.server.api import name_request, route_for
from textgen_runtime.server.routes import stream

UNKNOWN_KEY = "(unknown)"
"""The caller's name for every key that is not known to be valid. No entry of a Secret can have it."""

_EVENTS = "text/event-stream"
_NOT_COPIED = OF_ONE_CONNECTION | {b"content-type"}
# A client that has fallen behind has both connections' buffers full. It may stay so for this long.
_BACKLOG_BYTES = 8 * WRITE_BUFFER
_UNREAD_SECONDS = 60


class Visit:
    """As a context manager it answers whatever is raised inside it, and accounts for the request exactly once."""

    def __init__(self, exchange: Exchange, metrics: Metrics) -> None:
        self.exchange = exchange
        self.route = route_for(exchange.path)
        self.revision = ""
        self.code = "ok"
        """`ok` for any reply that was given whole, the code of the router's own error, or `disconnected`."""
        self.notes: dict[str, object] = {}
        """For the log. A request that was only relayed gets no line, since the pod writes one."""
        self._metrics = metrics
        self._began = time.monotonic()
        self._id = ""
        self._heartbeat: asyncio.TimerHandle | None = None
        self._last: bytes | None = None  # the last bytes that were sent, if the reply is a stream of events

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        self._stop_heartbeats()
        if isinstance(error, ApiError):
            self.fail(error)
        elif isinstance(error, Exception):
            log.bug(error, id=self.name())
            self.fail(ApiError("internal_error", f"a fault in textgen; the router's log has request {self.name()}"))
        elif error:
            self.code = "disconnected"
        self._account()
        return isinstance(error, Exception)

    def name(self) -> str:
        """The request's id, which from now on a pod is given too."""
        if not self._id:
            self._id = name_request(self.exchange)
            self.exchange.headers[b"x-request-id"] = self._id.encode()
        return self._id

    def reply(self, value: object) -> None:
        self.name()
        self.exchange.reply(200, msgspec.json.encode(value))

    def keep_alive(self) -> None:
        """Sends heartbeats until a pod answers. The first opens the stream, so that a quick error keeps its status."""
        if not self._heartbeat:
            self._heartbeat = asyncio.get_running_loop().call_later(stream.HEARTBEAT_SECONDS, self._beat)

    async def relay(self, response: Response, body: bytes | None = None) -> None:
        """Passes a pod's reply on. `body` is all of it, if it has been read. Headers that are already set stay."""
        self._stop_heartbeats()
        exchange, headers = self.exchange, response.headers
        try:
            if exchange.status and response.status != 200:  # heartbeats have opened the stream with 200
                self.code = "refused_by_pod"
                self._end_with(body or await response.read_all())
                return
            if exchange.status:
                await self._pass_stream(response)
                return
            for name, value in headers.items():
                if name not in _NOT_COPIED:
                    exchange.reply_headers.setdefault(name.decode(), value.decode("latin-1"))
            kind = headers.get(b"content-type", b"application/json").decode("latin-1")
            if body or exchange.method == "HEAD" or int(headers.get(b"content-length", WRITE_BUFFER)) < WRITE_BUFFER:
                exchange.reply(response.status, body or await response.read_all(), kind)
            else:
                exchange.open_stream(kind, response.status)
                self._last = b"\n\n" if kind.startswith(_EVENTS) else None
                await self._pass_stream(response)
        except OSError:
            raise ApiError("engine_error", "the pod stopped before its reply was finished") from None

    def fail(self, error: ApiError) -> None:
        self.code = error.code
        exchange = self.exchange
        body = msgspec.json.encode(self.route.error_body(error) if self.route else error.body())
        if exchange.status:
            self._end_with(body)
        else:
            self.name()
            exchange.reply_headers.update(error.headers)
            exchange.reply(error.status, body)

    async def _pass_stream(self, response: Response) -> None:
        exchange = self.exchange
        while data := await response.read(self._pass_part):
            if not self._pass_part(data):
                exchange.account.take(_BACKLOG_BYTES)
                try:
                    await asyncio.wait_for(exchange.outlet.cleared(), _UNREAD_SECONDS)
                except TimeoutError:
                    self.code = "disconnected"
                    exchange.outlet.transport.abort()
                    return
                finally:
                    exchange.account.give_back(_BACKLOG_BYTES)
        exchange.close_stream()

    def _pass_part(self, data: bytes) -> bool:
        """Returns whether the client keeps up."""
        self.exchange.send(data)
        if self._last:
            self._last = data
        return not self.exchange.outlet.congested

    def _end_with(self, error_body: bytes) -> None:
        """Between two events an error is one more. Anywhere else, only a broken connection can report it."""
        if self._last and self._last.endswith(b"\n\n"):
            self.exchange.send(error_event(self.exchange.path, error_body))
            self.exchange.close_stream()
        else:
            self.exchange.outlet.transport.abort()

    def _beat(self) -> None:
        exchange = self.exchange
        if not exchange.status:
            exchange.reply_headers.update(stream.HEADERS)
            exchange.open_stream(_EVENTS)
        if not exchange.outlet.congested:
            exchange.send(stream.HEARTBEAT)
        self._last, self._heartbeat = stream.HEARTBEAT, None
        self.keep_alive()

    def _stop_heartbeats(self) -> None:
        if self._heartbeat:
            self._heartbeat.cancel()
            self._heartbeat = None

    def _account(self) -> None:
        status = self.exchange.status or 499  # nginx's number for a client that left
        self._metrics.count(self.revision, status, self.code)
        if self.notes or self.code != "ok":
            log.event(
                "request",
                id=self.exchange.reply_headers.get("x-request-id"),
                route=self.route.path if self.route else "other",
                status=status,
                code=self.code,
                key=self.exchange.caller,
                duration_ms=round((time.monotonic() - self._began) * 1000),
                **self.notes,
            )
