"""Puts the front's parts together, and stops them in the order that loses no request."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from textgen_runtime.constraints.service import Constraints
from textgen_runtime.engines import dialect_for
from textgen_runtime.http.errors import ApiError
from textgen_runtime.http.server import Server
from textgen_runtime.loopback import is_loopback
from textgen_runtime.protocol.group import GroupStatus
from textgen_runtime.protocol.pod import RuntimeStatus, ServerConfig, State
from textgen_runtime.server import live, log, process
from textgen_runtime.server.admin import Admin
from textgen_runtime.server.api import Api
from textgen_runtime.server.engine.client import Engine
from textgen_runtime.server.generation.pipeline import Pipeline
from textgen_runtime.server.keys import Keys, KeySource
from textgen_runtime.server.lifecycle import Lifecycle
from textgen_runtime.server.metrics import Metrics
from textgen_runtime.server.origins import Origins
from textgen_runtime.server.tracing import tracer_for

_LAST_WORDS_SECONDS = 1
_REUSE_SECONDS = 20  # of a client's connection, so that new replicas get their share within a minute
_MOST_KEY_NAMES = 256
# Each client of the API needs another descriptor for the engine, and the rest are for requests with several choices.
_API_DESCRIPTORS, _ADMIN_DESCRIPTORS = 0.4, 0.05


@dataclass(frozen=True, slots=True)
class Address:
    host: str | None
    """None is every interface."""
    port: int
    admin_port: int


class Front:
    def __init__(
        self,
        config: ServerConfig,
        live_config: live.Source,
        api_keys: KeySource | None,
        last_good: live.Source | None = None,
        identity: live.Source | None = None,
    ) -> None:
        self._identity = identity
        self._service: str | None = None
        self._engine = Engine(config.engine_url, dialect_for(config.engine))
        self._pipeline = Pipeline(config, self._engine, Constraints())
        self._reloader = live.Reloader(live_config, last_good, self._pipeline)
        self._keys = Keys(api_keys, lambda: self._service) if api_keys else None
        self.lifecycle = lifecycle = Lifecycle(self._pipeline, self._reloader)
        self._origins = Origins(lambda: self._reloader.cors_origins)
        self._tracer = tracer_for(config)
        self._metrics = metrics = Metrics(
            self._pipeline.admission, lambda: lifecycle.state is State.READY, lambda: self._api.budget.held
        )
        self._app = Api(
            self._pipeline,
            self._keys,
            self._origins,
            metrics,
            self._tracer,
            lifecycle.refusal,
            lambda: self._reloader.closed,
        )
        self._api: Server = Server(self._app, descriptor_share=_API_DESCRIPTORS, reuse_seconds=_REUSE_SECONDS)
        admin = Admin(lifecycle, self.status, metrics, self._engine, self._origins)
        self._admin = Server(admin, descriptor_share=_ADMIN_DESCRIPTORS)
        self.group_status: Callable[[], GroupStatus | None] = lambda: None

    def status(self) -> RuntimeStatus:
        return RuntimeStatus(
            state=self.lifecycle.state,
            service=self._service,
            problem=self.lifecycle.problem,
            config_digest=self._reloader.in_use,
            rejected_digest=self._reloader.rejected,
            rejection=self._reloader.rejection,
            in_flight=self._pipeline.admission.in_flight,
            queued=self._pipeline.admission.queued,
            unknown_keys=self._keys.unknown if self._keys else 0,
            has_keys=bool(self._keys.names) if self._keys else None,
            key_names=self._keys.names[:_MOST_KEY_NAMES] if self._keys else None,
            keys_changed_at=self._keys.changed_at if self._keys else None,
            adapters=self._pipeline.adapters.answering,
            adapter_reports=self.lifecycle.adapters.reports(),
            closed=self._reloader.closed,
            context_length=self._pipeline.context_length,
            group=self.group_status(),
        )

    @contextlib.asynccontextmanager
    async def running(self, address: Address) -> AsyncIterator[Address]:
        """Yields the address with the ports that were bound. Leaving cuts every request short: `drain` first."""
        process.allow_many_connections()
        process.collect_less_often()
        process.return_large_blocks()
        self._origins.on_loopback = is_loopback(address.host)
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(asyncio.to_thread, log.flush)
            if self._tracer:
                stack.push_async_callback(asyncio.to_thread, self._tracer.close)
            stack.push_async_callback(self._pipeline.constraints.close)
            await self._pipeline.constraints.start()
            await self._reloader.start()
            self._refresh()
            ports = []
            for server, port in ((self._api, address.port), (self._admin, address.admin_port)):
                ports.append(await server.listen(address.host, port))
                stack.callback(server.close)
            stack.callback(self._engine.close)
            # In a task group, so that a fault in either ends the process rather than leaving it half alive.
            group = await stack.enter_async_context(asyncio.TaskGroup())
            for work in (self.lifecycle.run(), self._keep_fresh()):
                stack.callback(group.create_task(work).cancel)
            yield Address(address.host, *ports)

    async def drain(self, linger_seconds: float) -> None:
        """Serve on while the cluster routes traffic away, then let the requests under way finish."""
        self.lifecycle.begin_draining()
        self._api.wind_down()
        await asyncio.sleep(linger_seconds)
        if not await self._api.drain_within(self._pipeline.config.drain_seconds):
            self._pipeline.shut(ApiError("not_ready", "this replica was stopped before the reply was finished"))
            await self._api.drain_within(_LAST_WORDS_SECONDS)
        self.lifecycle.end_draining()
        await self._admin.drain_within(_LAST_WORDS_SECONDS)  # the engine's preStop hook waits for its answer

    async def _keep_fresh(self) -> None:
        while True:
            await asyncio.sleep(live.POLL_SECONDS)
            self._refresh()

    def _refresh(self) -> None:
        if self._identity and not self._service:
            with contextlib.suppress(OSError):
                self._service = self._identity()
        if self._keys and self._keys.refresh():
            self._app.end_revoked()
            self._metrics.follow_keys(self._keys.names)
            log.event("keys loaded", names=self._keys.names[:_MOST_KEY_NAMES])
        self._reloader.refresh()
        self._metrics.adapters.follow(self._pipeline.adapters.pins, self._pipeline.adapters.answering)
        limits = self._pipeline.admission.limits
        self._pipeline.constraints.limit_lowerings(limits.max_concurrency + limits.max_queue)
