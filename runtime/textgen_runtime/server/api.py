"""The API port: finds the route, checks the key, holds the deadline, and accounts for every request exactly once."""

import asyncio
import re
import secrets
import time
from collections.abc import Callable

import msgspec

from textgen_runtime.http.errors import ApiError, quoted
from textgen_runtime.http.exchange import Exchange
from textgen_runtime.server import log
from textgen_runtime.server.generation.pipeline import Pipeline
from textgen_runtime.server.keys import Keys, unauthorized
from textgen_runtime.server.metrics import Metrics
from textgen_runtime.server.record import Record
from textgen_runtime.server.routes import ROUTES
from textgen_runtime.server.routes.route import Route, Visit

_BY_PATH = {route.path: route for route in ROUTES if "{" not in route.path}
_BY_PREFIX = {route.path.partition("{")[0]: route for route in ROUTES if "{" in route.path}
_REQUEST_ID = re.compile(rb"[\w.:=/+-]{1,128}")


class Api:
    def __init__(
        self,
        pipeline: Pipeline,
        keys: Keys | None,
        metrics: Metrics,
        refusal: Callable[[], str | None],
        closed: Callable[[], bool],
    ) -> None:
        """`refusal` says why the model takes no requests, or None if it does. `closed` says that no key will do."""
        self._pipeline = pipeline
        self._keys = keys
        self._metrics = metrics
        self._refusal = refusal
        self._closed = closed

    def screen(self, exchange: Exchange) -> int:
        route = _route(exchange.path)
        self._require_open(route)
        if self._keys and (route is None or route.needs_key):
            other = exchange.headers.get(b"x-api-key")
            self._keys.check(exchange.headers.get(b"authorization") or (other and b"Bearer " + other))
        return self._pipeline.admission.limits.max_body_bytes

    def refuse(self, exchange: Exchange, error: ApiError) -> None:
        visit = self._visit(exchange, _route(exchange.path))
        _fail(visit, error)
        self._account(visit)

    async def serve(self, exchange: Exchange) -> None:
        route = _route(exchange.path)
        visit = self._visit(exchange, route)
        seconds = self._pipeline.admission.limits.request_timeout_seconds
        try:
            async with asyncio.timeout(seconds):
                await self._admit(exchange, route).handle(visit)
        except ApiError as error:
            _fail(visit, error)
        except TimeoutError:
            cause = f"the request took longer than limits.requestTimeoutSeconds, which is {seconds}"
            _fail(visit, ApiError("timeout", cause))
        except asyncio.CancelledError:
            visit.record.code = "disconnected"
            raise
        except Exception as error:
            log.bug(error, id=visit.record.id)
            _fail(visit, ApiError("internal_error", f"a fault in textgen; its log has request {visit.record.id}"))
        finally:
            self._account(visit)

    def _require_open(self, route: Route | None) -> None:
        if self._closed() and (route is None or route.needs_key):
            raise unauthorized("this replica does not have the service's API keys yet, and lets no one in")

    def _admit(self, exchange: Exchange, route: Route | None) -> Route:
        self._require_open(route)  # again, for a request that was pipelined or slow to arrive
        if route is None:
            raise ApiError("not_found", f"there is no route {quoted(exchange.path)}: see /openapi.json")
        if route.method != ("GET" if exchange.method == "HEAD" else exchange.method):
            raise ApiError("method_not_allowed", f"{route.path} takes {route.method}", headers={"allow": route.method})
        if route.task not in (None, task := self._pipeline.config.task):
            usual = next(each.path for each in ROUTES if each.task == task)
            cause = f"{route.path} is for task {route.task}, and this service's task is {task}"
            raise ApiError("invalid_request", f"{cause}: call {usual}, or another service")
        if route.needs_engine and (refusal := self._refusal()):
            raise ApiError("not_ready", refusal, headers={"retry-after": "5"})
        return route

    def _visit(self, exchange: Exchange, route: Route | None) -> Visit:
        given = exchange.headers.get(b"x-request-id")
        id = given.decode() if given and _REQUEST_ID.fullmatch(given) else secrets.token_hex(12)
        exchange.reply_headers["x-request-id"] = id
        if b"anthropic-version" in exchange.headers:
            exchange.reply_headers["request-id"] = id
        record = Record(id, route.path if route else "other", time.monotonic())
        exchange.late_headers = record.headers
        return Visit(exchange, record, self._pipeline)

    def _account(self, visit: Visit) -> None:
        status = visit.exchange.status or 499  # nginx's number for a client that left
        self._metrics.observe(visit.record, status)
        log.request(visit.record, status)


def _route(path: str) -> Route | None:
    return _BY_PATH.get(path) or next((route for prefix, route in _BY_PREFIX.items() if path.startswith(prefix)), None)


def _fail(visit: Visit, error: ApiError) -> None:
    visit.record.code = error.code
    if error.code == "not_ready":
        visit.exchange.keep_alive = False  # a Service leads only a new connection to another replica
    if not visit.exchange.status:
        visit.exchange.reply_headers.update(error.headers)
        route = _route(visit.exchange.path)
        visit.exchange.reply(error.status, msgspec.json.encode(route.error_body(error) if route else error.body()))
    elif visit.stream:
        visit.stream.fail(error)
