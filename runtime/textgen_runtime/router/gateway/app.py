"""A gateway's API port: finds the service that a request is for, and relays it there if the caller's key may go."""

import asyncio
from functools import partial

from prometheus_client import Counter

from textgen_runtime.http.errors import ApiError, not_ready
from textgen_runtime.http.exchange import Exchange
from textgen_runtime.protocol.gateway import PROOF_HEADER, Backend, GatewayConfig
from textgen_runtime.protocol.router import RouterStatus
from textgen_runtime.router import upstream
from textgen_runtime.router.config_file import ConfigFile
from textgen_runtime.router.gateway.access import Access
from textgen_runtime.router.gateway.calls import CLOSE, Calls
from textgen_runtime.router.gateway.inquiry import NO_KEY, Credentials, inquire
from textgen_runtime.router.gateway.reach import Reach
from textgen_runtime.router.gateway.table import Table, Wanted, model_in, split_path
from textgen_runtime.router.metrics import Metrics
from textgen_runtime.router.visit import Visit
from textgen_runtime.server import live, origins, process
from textgen_runtime.server.api import require_route, route_for
from textgen_runtime.server.keys import ASK_FOR_KEY, KEY_HEADERS, offered_keys, unauthorized
from textgen_runtime.server.routes import DESCRIBED, openapi

_NOT_SENT = upstream.OF_ONE_CONNECTION | {PROOF_HEADER.encode()}
_KEYLESS = _NOT_SENT.union(KEY_HEADERS)


class Gateway:
    ready = True
    """It needs only its table, without which the program does not start."""

    def __init__(self, file: ConfigFile[GatewayConfig]) -> None:
        self._file = file
        self._table = Table(file.value)
        self._calls = Calls()
        self._access = Access(partial(inquire, self._calls))
        self._pages = origins.Origins(lambda: file.value.cors_origins)
        self._garbage = process.Garbage()
        self._relaying = 0
        self.metrics = metrics = Metrics()
        metrics.gauge("requests_in_flight", "Requests that are with a service", lambda: self._relaying)
        self._relayed = Counter(
            "textgen_gateway_relayed_total",
            "Requests for each service, by its HTTP status, or `unreachable`",
            ("textgen_service", "status"),
            registry=metrics.registry,
        )

    @property
    def drain_seconds(self) -> int:
        return self._file.value.drain_seconds

    def status(self) -> RouterStatus:
        return RouterStatus(config_digest=self._file.digest, rejection=self._file.rejection, relaying=self._relaying)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(live.POLL_SECONDS)
            if self._file.refresh():
                self._table = Table(self._file.value)
                self._calls.forget_addresses()

    async def until_demand(self) -> None:
        """Never returns, since it is a service's own router that holds requests."""
        await asyncio.Event().wait()

    def abort(self, error: ApiError) -> None:
        self._calls.abort(error)

    def screen(self, exchange: Exchange) -> int:
        self._pages.screen(exchange, keyed=self._table.needs_key)
        if origins.is_preflight(exchange):  # which browsers send without the key
            return 0
        caller, route = offered_keys(exchange.headers), route_for(exchange.path)
        if self._table.needs_key and not caller and (route is None or route.needs_key):
            raise unauthorized(ASK_FOR_KEY)
        exchange.caller = self._access.name_of(caller)
        return self._file.value.max_body_bytes

    def refuse(self, exchange: Exchange, error: ApiError) -> None:
        _, exchange.path = split_path(exchange.path)
        with Visit(exchange, self.metrics) as visit:
            visit.fail(error)

    async def serve(self, exchange: Exchange) -> None:
        if origins.is_preflight(exchange):
            origins.answer_preflight(exchange)
            return
        service, exchange.path = split_path(exchange.path)
        exchange.headers.pop(b"origin", None)  # Which pages may call is for the gateway to say, and not the service.
        visit = Visit(exchange, self.metrics)
        try:
            with visit:
                await exchange.account.pace(len(exchange.body))
                await self._answer(visit, service, self._table)
        finally:
            if visit.code != "ok":
                self._garbage.add(exchange.account.size, visit)

    async def _answer(self, visit: Visit, service: str | None, table: Table) -> None:
        route, caller = require_route(visit.exchange, visit.route), offered_keys(visit.exchange.headers)
        if service:
            await self._relay(visit, table.service(service), table, caller)
        elif model := model_in(visit.exchange):
            await self._relay(visit, table.model(model), table, caller)
        elif route.path == "/health":
            visit.reply({})
        else:
            reach = await self._reach(table, caller)
            reach.require_any()
            if route.path == "/v1/models":
                visit.reply({"object": "list", "data": [card.json for card in reach.cards]})
            elif route.path == "/openapi.json":
                visit.reply(openapi.document(DESCRIBED))
            else:
                await self._relay(visit, table.service(reach.only_service(route.path).name), table, caller)

    async def _relay(self, visit: Visit, wanted: Wanted, table: Table, caller: Credentials) -> None:
        """What is known of the key is tried first. Only if that fails are the services asked, all alike."""
        if backend := wanted.backend:
            known = caller if self._access.has_accepted(backend, caller) else NO_KEY
            if (known or backend.keys is None) and await self._send(visit, backend, known):
                return
        reach = await self._reach(table, caller)
        is_checked = bool(visit.route and visit.route.needs_key)
        may_go = backend and caller and reach.may_send_key_to(backend, route_checks_it=is_checked)
        if not (backend and may_go and await self._send(visit, backend, caller)):
            raise reach.refusal(wanted.description)

    async def _reach(self, table: Table, caller: Credentials) -> Reach:
        answers = await asyncio.gather(*(self._access.answer(each, caller) for each in table.backends))
        return Reach(table.backends, answers, has_key=bool(caller))

    async def _send(self, visit: Visit, backend: Backend, caller: Credentials) -> bool:
        """Returns False, with nothing said to the caller, if the service refuses the key."""
        send = partial(upstream.send, exchange=visit.exchange, without=_NOT_SENT if caller else _KEYLESS, added=CLOSE)
        self._relaying += 1
        try:
            async with self._calls.to(backend, send) as response:
                self._relayed.labels(backend.name, response.status).inc()
                if response.status == 401:
                    self._access.note_refusal(backend, caller)
                    return False
                await visit.relay(response)
                return True
        except OSError:
            self._relayed.labels(backend.name, "unreachable").inc()
            visit.notes["service"] = backend.name
            cause = "is stopped" if backend.stopped else "has no pod that answers"
            message = f"the model is not ready: the service {backend.name} {cause}"
            raise not_ready(message) from None
        finally:
            self._relaying -= 1
