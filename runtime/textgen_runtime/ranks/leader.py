"""Rank 0's part: it starts the group's engines once all are there, and stops them all when one is lost."""

import asyncio
import contextlib
from dataclasses import dataclass, field
from datetime import UTC, datetime

from textgen_runtime.http.errors import ApiError
from textgen_runtime.protocol.adapters import Delivery
from textgen_runtime.protocol.group import GroupStatus, Loss
from textgen_runtime.protocol.pod import State
from textgen_runtime.ranks.adapters import on_all_ranks
from textgen_runtime.ranks.gate import Gate, GatedEngine
from textgen_runtime.ranks.link import Link, Order, Report
from textgen_runtime.ranks.member import Member
from textgen_runtime.server import log
from textgen_runtime.server.concurrency import first
from textgen_runtime.server.lifecycle import Lifecycle

# A node that is cut off closes no connection, and its group's requests must still end within ten seconds.
_SILENCE_SECONDS = 7


@dataclass(eq=False, slots=True)
class _Follower:
    rank: int
    link: Link[Report]
    started: bool = False
    adapters: dict[str, Delivery] = field(default_factory=dict)


class Leader:
    """It lasts as long as one front, whose `lifecycle` it is given."""

    def __init__(self, member: Member, gate: Gate, lifecycle: Lifecycle, loss: Loss | None = None) -> None:
        self._member = member
        self._gate = gate
        self._lifecycle = lifecycle
        self._followers: dict[int, _Follower] = {}
        self._has_engine = False
        self._running = False
        self._retired = False
        self._changed = asyncio.Event()
        self.loss = loss
        self.asked_to_drain = asyncio.Event()
        """A follower's pod is being stopped, and keeps its engine for the requests under way."""
        lifecycle.give_up_engine(ApiError("not_ready", "the ranks of this replica have not met yet"))
        lifecycle.adapters.on_all_ranks = self._delivery

    def status(self) -> GroupStatus:
        return GroupStatus(missing=self._missing(), loss=self.loss)

    async def run(self) -> None:
        try:
            while True:
                async with self._gate.engine() as engine:
                    self._has_engine = True
                    await first(self._watch(engine), self._lead(engine))
                    self._has_engine = False
        finally:
            self._retired = True
            self._dismiss()

    async def attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Keeps one follower's connection."""
        with contextlib.closing(Link(reader, writer, Report)) as link:
            hello = await first(link.hear(), asyncio.sleep(_SILENCE_SECONDS))
            if not hello or not self._is_expected(hello):
                return
            if earlier := self._followers.get(hello.rank):
                self._drop(earlier, "its pod was replaced")
            follower = self._followers[hello.rank] = _Follower(hello.rank, link)
            self._changed.set()
            self._drop(follower, await first(self._listen(follower), self._beat(follower)))

    def _is_expected(self, hello: Report) -> bool:
        return not self._retired and hello.leader == self._member.leader and 0 < hello.rank < self._member.group.nodes

    def _delivery(self, id: str, own: Delivery | None) -> Delivery | None:
        theirs = {rank: follower.adapters.get(id) for rank, follower in self._followers.items()}
        return on_all_ranks(own, theirs) if self._running else None

    def _missing(self) -> list[int]:
        present = {*self._followers, *([0] if self._has_engine else [])}
        return [rank for rank in range(self._member.group.nodes) if rank not in present]

    async def _watch(self, engine: GatedEngine) -> None:
        self._lose(0, await engine.ended())

    async def _lead(self, engine: GatedEngine) -> None:
        """Starts the engines, and returns when they have been given up."""
        while self._missing():
            await self._next_change()
        log.event("group starting", ranks=self._member.group.nodes)
        self._running = True
        engine.start(self._member.additions(self._member.address))
        self._lifecycle.expect_engine()
        for follower in self._followers.values():
            follower.started = True
            follower.link.say(self._order(follower))
        while self._running:
            await self._next_change()

    async def _next_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _order(self, follower: _Follower) -> Order:
        start_at = self._member.address if follower.started else None
        return Order(state=self._lifecycle.state, start_at=start_at, adapters=self._lifecycle.adapters.ids)

    async def _beat(self, follower: _Follower) -> str:
        await follower.link.beat(lambda: self._order(follower), _SILENCE_SECONDS)
        return f"it was silent for {_SILENCE_SECONDS} seconds"

    async def _listen(self, follower: _Follower) -> str:
        while report := await follower.link.hear():
            follower.adapters = report.adapters
            if report.ended:
                return report.ended
            if report.leaving and self._lifecycle.state is State.READY:
                self._note(follower.rank, "its pod was stopped")
                self.asked_to_drain.set()
            elif report.leaving and self._lifecycle.state is not State.DRAINING:
                return "its pod was stopped"
        return "its pod or its runtime container ended"

    def _drop(self, follower: _Follower, cause: str) -> None:
        follower.link.close()
        if self._followers.get(follower.rank) is follower:
            del self._followers[follower.rank]
            self._lose(follower.rank, cause)

    def _lose(self, rank: int, cause: str) -> None:
        """An engine that lacks a rank stays healthy to look at and never answers, so nothing waits for it to fail."""
        if self._running:
            self._note(rank, cause)
            self._lifecycle.give_up_engine(ApiError("engine_error", f"rank {rank} of this replica was lost: {cause}"))
            self._dismiss()

    def _note(self, rank: int, cause: str) -> None:
        self.loss = Loss(rank=rank, cause=cause, at=datetime.now(UTC))
        log.event("rank lost", rank=rank, cause=cause)

    def _dismiss(self) -> None:
        self._running = False
        for follower in self._followers.values():
            follower.link.close()
        self._followers.clear()
        self._changed.set()
