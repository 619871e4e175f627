"""The API port: finds the route, checks the key, holds the deadline, and accounts for every request exactly once."""

import asyncio
import random
import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec

from textgen_runtime.fairness import caller
from textgen_runtime.http import budget
from textgen_runtime.http.errors import ApiError, not_ready, quoted
from textgen_runtime.http.exchange import Exchange
from textgen_runtime.http.pacing import Starts
from textgen_runtime.protocol.gateway import PROOF_HEADER
from textgen_runtime.server import log, origins, process
from textgen_runtime.server.deadlines import Deadlines
from textgen_runtime.server.engine.client import read_to_count
from textgen_runtime.server.generation.pipeline import Pipeline
from textgen_runtime.server.keys import Key, Keys, unauthorized
from textgen_runtime.server.metrics import Metrics
from textgen_runtime.server.record import Record
from textgen_runtime.server.routes import ROUTES
from textgen_runtime.server.routes.route import Route, Visit

if TYPE_CHECKING:
    from textgen_runtime.server.tracing.spans import Tracer

_BY_PATH = {route.path: route for route in ROUTES if "{" not in route.path}
_BY_PREFIX = {route.path.partition("{")[0]: route for route in ROUTES if "{" in route.path}
_REQUEST_ID = re.compile(rb"[\w.:=/+-]{1,128}")


class Api:
    def __init__(
        self,
        pipeline: Pipeline,
        keys: Keys | None,
        pages: origins.Origins,
        metrics: Metrics,
        tracer: "Tracer | None",
        refusal: Callable[[], str | None],
        closed: Callable[[], bool],
    ) -> None:
        """`refusal` says why the model takes no requests, or None if it does. `closed` says that no key will do."""
        self._pipeline = pipeline
        self._keys = keys
        self._pages = pages
        self._metrics = metrics
        self._tracer = tracer
        self._garbage = process.Garbage()
        self._deadlines = Deadlines()
        self._starts = Starts()
        self._open: dict[asyncio.Timeout, Key] = {}  # the deadline of each request that came with a key
        self._refusal = refusal
        self._closed = closed

    def screen(self, exchange: Exchange) -> int:
        if not self._keys:  # with keys, a page gains nothing by posing as ours
            self._pages.require_own_name(exchange)
        self._pages.screen(exchange, keyed=self._keys is not None)
        if origins.is_preflight(exchange):  # which browsers send without the key
            return 0
        if key := self._identify(exchange, route_for(exchange.path)):  # before the body is held in memory
            exchange.caller = key.name
        return self._pipeline.admission.limits.max_body_bytes

    def refuse(self, exchange: Exchange, error: ApiError) -> None:
        visit = self._visit(exchange, route_for(exchange.path))
        _fail(visit, error)
        self._account(visit)

    async def serve(self, exchange: Exchange) -> None:
        if origins.is_preflight(exchange):
            origins.answer_preflight(exchange)
            return
        route = route_for(exchange.path)
        visit = self._visit(exchange, route)
        _work_for(visit)
        seconds = self._pipeline.admission.limits.request_timeout_seconds
        deadline = asyncio.Timeout(None)
        try:
            async with deadline:
                self._deadlines.add(deadline, seconds)
                if key := self._identify(exchange, route):  # again, for a request that was pipelined or slow to arrive
                    self._open[deadline] = key
                await self._starts.turn(exchange.caller)
                await exchange.account.pace(len(exchange.body))
                await self._admit(exchange, route).handle(visit)
        except ApiError as error:
            _fail(visit, error)
        except TimeoutError:
            cause = f"the request took longer than limits.requestTimeoutSeconds, which is {seconds}"
            revoked = self._is_revoked(self._open.get(deadline))
            _fail(visit, unauthorized("the API key has been revoked") if revoked else ApiError("timeout", cause))
        except asyncio.CancelledError:
            visit.record.code = "disconnected"
            raise
        except Exception as error:
            log.bug(error, id=visit.record.id)
            _fail(visit, ApiError("internal_error", f"a fault in textgen; its log has request {visit.record.id}"))
        finally:
            self._deadlines.discard(deadline)
            self._open.pop(deadline, None)
            if visit.record.code != "ok":
                self._garbage.add(exchange.account.size, visit.record)
            self._account(visit)

    def end_revoked(self) -> None:
        """Ends the requests, working or waiting, whose key is no longer one of ours."""
        for deadline, key in self._open.items():
            if self._is_revoked(key) and not deadline.expired():
                deadline.reschedule(0)

    def _is_revoked(self, key: Key | None) -> bool:
        return bool(key and self._keys and not self._keys.accepts(key))

    def _identify(self, exchange: Exchange, route: Route | None) -> Key | None:
        if route and not route.needs_key:
            return None
        if self._closed():
            if PROOF_HEADER.encode() in exchange.headers:  # or a gateway would go on to try the key itself
                exchange.reply_headers[PROOF_HEADER] = "checked"
            raise unauthorized("this replica does not have the service's API keys yet, and lets no one in")
        return self._keys.identify(exchange) if self._keys else None

    def _admit(self, exchange: Exchange, route: Route | None) -> Route:
        route = require_route(exchange, route)
        require_task(route, self._pipeline.config.task)
        if route.needs_engine and (refusal := self._refusal()):
            raise not_ready(refusal)
        return route

    def _visit(self, exchange: Exchange, route: Route | None) -> Visit:
        record = Record(name_request(exchange), route.path if route else "other", time.monotonic(), key=exchange.caller)
        if self._tracer and (route is None or route.needs_key):  # not for health checks
            record.trace = self._tracer.begin(exchange, record)
        exchange.late_headers = record.headers
        return Visit(exchange, record, self._pipeline)

    def _account(self, visit: Visit) -> None:
        status = visit.exchange.status or 499  # nginx's number for a client that left
        record = visit.record
        record.close()
        self._pipeline.admission.charge(record.key, record.prompt_tokens + record.completion_tokens)
        self._metrics.observe(record, status)
        log.request(record, status)
        if record.trace:
            record.trace.end(record, status)


def _work_for(visit: Visit) -> None:
    """Counts all that the running task does, at any depth, against this request and its key."""
    exchange = visit.exchange
    exchange.account.copy_size = len(exchange.body)
    budget.current.set(exchange.account)
    caller.set(exchange.caller)
    read_to_count.set(visit.record.read_to_count)
    if visit.record.trace:
        visit.record.trace.pass_on()


def route_for(path: str) -> Route | None:
    return _BY_PATH.get(path) or next((route for prefix, route in _BY_PREFIX.items() if path.startswith(prefix)), None)


def require_route(exchange: Exchange, route: Route | None) -> Route:
    if route is None:
        raise ApiError("not_found", f"there is no route {quoted(exchange.path)}: see /openapi.json")
    if route.method != ("GET" if exchange.method == "HEAD" else exchange.method):
        raise ApiError("method_not_allowed", f"{route.path} takes {route.method}", headers={"allow": route.method})
    return route


def require_task(route: Route, task: str) -> None:
    if route.task not in (None, task):
        usual = next(each.path for each in ROUTES if each.task == task)
        cause = f"{route.path} is for task {route.task}, and this service's task is {task}"
        raise ApiError("invalid_request", f"{cause}: call {usual}, or another service")


def name_request(exchange: Exchange) -> str:
    """Returns the id that the caller gave, or a new one, and puts it in the reply's headers."""
    given = exchange.headers.get(b"x-request-id")
    id = given.decode() if given and _REQUEST_ID.fullmatch(given) else random.randbytes(12).hex()
    exchange.reply_headers["x-request-id"] = id
    if b"anthropic-version" in exchange.headers:
        exchange.reply_headers["request-id"] = id
    return id


def _fail(visit: Visit, error: ApiError) -> None:
    visit.record.code = error.code
    if error.code == "not_ready":
        visit.exchange.keep_alive = False  # a Service leads only a new connection to another replica
    if not visit.exchange.status:
        visit.exchange.reply_headers.update(error.headers)
        route = route_for(visit.exchange.path)
        visit.exchange.reply(error.status, msgspec.json.encode(route.error_body(error) if route else error.body()))
    elif visit.stream:
        visit.stream.fail(error)
