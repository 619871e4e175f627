"""The runtime of every rank but the first. It runs its engine while rank 0 says so, and answers the probes."""

import asyncio
import contextlib
from collections.abc import Callable

from textgen_runtime.http.errors import ApiError
from textgen_runtime.http.exchange import Exchange
from textgen_runtime.protocol.pod import RuntimeStatus, State
from textgen_runtime.ranks.adapters import FollowersAdapters
from textgen_runtime.ranks.gate import Gate, GatedEngine
from textgen_runtime.ranks.link import BEAT_SECONDS, Link, Order, Report
from textgen_runtime.ranks.member import Member
from textgen_runtime.server import log
from textgen_runtime.server.concurrency import first

# Longer than rank 0 waits for a silent follower: its front may just be busy, and no request waits on this verdict.
_SILENCE_SECONDS = 20
_CONNECT_SECONDS = 3
_HOOK_SECONDS = 1


class Follower:
    def __init__(self, member: Member, gate: Gate, leader_port: int, adapters: FollowersAdapters) -> None:
        self._adapters = adapters
        self._member = member
        self._gate = gate
        self._leader_port = leader_port
        self._report = Report(leader=member.leader, rank=member.rank)
        self._link: Link[Order] | None = None
        self._state = State.STARTING
        self._released = asyncio.Event()
        self._released.set()
        self._probes: dict[str, Callable[[], bool]] = {
            "/healthz": lambda: True,
            "/readyz": lambda: self._state is State.READY,
            "/engine/started": lambda: self._started,
            "/engine/alive": lambda: True,  # Rank 0 judges the whole group by its progress.
            "/metrics": lambda: True,  # Rank 0 has them all, and a failed scrape would raise an alert.
        }

    @property
    def _started(self) -> bool:
        return not self._released.is_set()

    async def run(self) -> None:
        while True:
            async with self._gate.engine() as engine:
                await first(self._watch(engine), self._follow(engine))
                if self._link:
                    self._link.close()
                self._link, self._state = None, State.STARTING
                self._released.set()
                if self._report.leaving:  # The engine's preStop hook gets its answer, so that the kubelet stops it.
                    await first(engine.ended(), asyncio.sleep(_HOOK_SECONDS, ""))

    async def leave(self) -> None:
        """Has rank 0 finish its requests, and returns when it has. With no engine running, that is at once."""
        self._report.leaving = True
        if self._started:
            await self._released.wait()
            await asyncio.sleep(_HOOK_SECONDS)

    async def _watch(self, engine: GatedEngine) -> None:
        cause = await engine.ended()
        log.event("engine ended", cause=cause)
        if self._link:
            self._link.say(self._report.model_copy(update={"ended": cause}))

    async def _follow(self, engine: GatedEngine) -> None:
        """Looks for rank 0 until the engine has been started, and returns when rank 0 is gone after that."""
        log.event("waiting for the group", leader=self._member.leader, rank=self._member.rank)
        while True:
            with contextlib.suppress(OSError):  # Rank 0 has no name or no listener yet.
                async with asyncio.timeout(_CONNECT_SECONDS):
                    streams = await asyncio.open_connection(self._member.leader, self._leader_port)
                link = self._link = Link(*streams, Order)
                await first(link.beat(lambda: self._report, _SILENCE_SECONDS), self._obey(link, engine))
                link.close()
            if self._started:
                log.event("group stopped")
                return
            await asyncio.sleep(BEAT_SECONDS)

    async def _obey(self, link: Link[Order], engine: GatedEngine) -> None:
        while order := await link.hear():
            if order.start_at and not self._started:
                log.event("group starting", ranks=self._member.group.nodes)
                engine.start(self._member.additions(order.start_at))
                self._released.clear()
            if self._started:
                self._state = order.state
            self._adapters.hold(order.adapters)
            self._report.adapters = self._adapters.deliveries(order.adapters)

    def screen(self, exchange: Exchange) -> int:
        return 0

    def refuse(self, exchange: Exchange, error: ApiError) -> None:
        exchange.reply(error.status, error.message.encode(), "text/plain")

    async def serve(self, exchange: Exchange) -> None:
        if probe := self._probes.get(exchange.path):
            exchange.reply(200 if probe() else 503, b"", "text/plain; version=0.0.4")
        elif exchange.path == "/engine/released":
            await self._released.wait()
            exchange.reply(200, b"released\n", "text/plain")
        elif exchange.path == "/status":
            exchange.reply(200, RuntimeStatus(state=self._state).model_dump_json().encode())
        else:
            self.refuse(exchange, ApiError("not_found", "no such route\n"))
