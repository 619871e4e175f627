"""The router of one service: its API port, and the demand that it reports to the operator."""

import asyncio
import time

from textgen_runtime.http.errors import ApiError
from textgen_runtime.http.exchange import Exchange
from textgen_runtime.protocol.gateway import PROOF_HEADER
from textgen_runtime.protocol.router import RouterConfig, RouterStatus
from textgen_runtime.router import asleep, question
from textgen_runtime.router.config_file import ConfigFile
from textgen_runtime.router.dispatch import Dispatcher
from textgen_runtime.router.metrics import Metrics
from textgen_runtime.router.visit import UNKNOWN_KEY, Visit
from textgen_runtime.server import live, log, origins, process
from textgen_runtime.server.api import route_for
from textgen_runtime.server.keys import Keys, KeySource

_NO_QUESTION = question.Question()


class ServiceRouter:
    """While a pod is ready, the pod judges each key, since its copy of the Secret may be newer than ours."""

    def __init__(self, file: ConfigFile[RouterConfig], api_keys: KeySource | None) -> None:
        self._file = file
        self._keys = Keys(api_keys, lambda: file.value.service) if api_keys else None
        self._pages = origins.Origins(lambda: file.value.cors_origins)
        self.metrics = metrics = Metrics()
        self._dispatcher = Dispatcher(lambda: file.value, lambda visit: self._require_key(visit.exchange), metrics)
        self._pods, self._holding = self._dispatcher.pods, self._dispatcher.holding
        self._garbage = process.Garbage()
        self._started = time.monotonic()
        self._open = 0
        self._last_ended: float | None = None
        metrics.gauge("requests_held", "Requests that wait for a pod", lambda: self._holding.count)
        metrics.gauge("requests_in_flight", "Requests that are with a pod", lambda: self.status().relaying)
        metrics.gauge("ready_pods", "Stable pods that get requests", lambda: len(self._pods.stable))
        metrics.gauge("ready_canary_pods", "A canary's pods that get requests", lambda: len(self._pods.canary))
        self._refresh()

    @property
    def ready(self) -> bool:
        return self._pods.known

    @property
    def drain_seconds(self) -> int:
        return self._file.value.drain_seconds

    def status(self) -> RouterStatus:
        now = time.monotonic()
        return RouterStatus(
            config_digest=self._file.digest,
            rejection=self._file.rejection,
            held=self._holding.count,
            relaying=max(0, self._open - self._holding.count),
            idle_seconds=0 if self._open else self._last_ended and now - self._last_ended,
            up_seconds=now - self._started,
            ready_pods=len(self._pods.stable),
            seconds_without_pods=now - (self._pods.empty_since or now),
            ready_canary_pods=len(self._pods.canary),
            unknown_keys=self._keys.unknown if self._keys else 0,
            has_keys=bool(self._keys.names) if self._keys else None,
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._pods.run())
            while True:
                await asyncio.sleep(live.POLL_SECONDS)
                self._refresh()

    async def until_demand(self) -> None:
        await self._holding.until_occupied()

    def abort(self, error: ApiError) -> None:
        self._dispatcher.abort(error)

    def screen(self, exchange: Exchange) -> int:
        self._pages.screen(exchange, keyed=self._keys is not None)
        if origins.is_preflight(exchange):  # which browsers send without the key
            return 0
        try:
            self._require_key(exchange)
        except ApiError:
            if not (self._pods.stable or self._pods.canary):
                raise
            exchange.caller = UNKNOWN_KEY  # so that all such requests together get one key's share of the memory
        exchange.reply_headers.pop(PROOF_HEADER, None)  # It is for whoever answers to say that a proof was checked.
        return self._file.value.limits.max_body_bytes

    def refuse(self, exchange: Exchange, error: ApiError) -> None:
        with Visit(exchange, self.metrics) as visit:
            visit.fail(error)

    async def serve(self, exchange: Exchange) -> None:
        if origins.is_preflight(exchange):
            origins.answer_preflight(exchange)
            return
        visit = Visit(exchange, self.metrics)
        is_demand = asleep.needs_a_pod(visit)
        is_trusted = is_demand and exchange.caller != UNKNOWN_KEY
        self._open += is_trusted
        try:
            with visit:
                await exchange.account.pace(len(exchange.body))
                asked = question.read(visit.route, exchange.body) if is_demand else _NO_QUESTION
                await self._dispatcher.dispatch(visit, asked)
        finally:
            self._open -= is_trusted
            if visit.code != "ok":
                self._garbage.add(exchange.account.size, visit)
            # What the router or a pod turned away as no request for this model must not wake it or keep it awake.
            turned_away = exchange.status in (401, 404) or visit.code in ("unknown_preset", "invalid_request")
            if is_demand and not turned_away and (is_trusted or exchange.status == 200):
                self._last_ended = time.monotonic()

    def _require_key(self, exchange: Exchange) -> None:
        if self._keys and ((route := route_for(exchange.path)) is None or route.needs_key):
            exchange.caller = self._keys.identify(exchange).name

    def _refresh(self) -> None:
        if self._keys and self._keys.refresh():
            log.event("keys loaded", count=len(self._keys.names))
        if self._file.refresh():
            self._pods.reconfigure()
