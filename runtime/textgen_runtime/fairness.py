"""A limited number of places, shared between callers so that one who asks for many cannot keep the others out."""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Hashable
from contextvars import ContextVar

caller: ContextVar[str] = ContextVar("caller", default="")
"""The name of the API key that the running task works for. Empty for a service without keys."""


class QueueFull(Exception):
    pass


class FairQueue:
    """A free place goes to the waiting owner who holds the fewest, and each owner is served first come, first served.

    When the queue is full, the owner who asks for the most loses their latest request.
    """

    def __init__(self, places: int, max_waiting: float = math.inf) -> None:
        self.taken = 0
        self.waiting = 0
        self._held: dict[Hashable, int] = {}
        self._lines: dict[Hashable, OrderedDict[asyncio.Future[bool], None]] = {}  # the earlier one wins a tie
        self.resize(places, max_waiting)

    def resize(self, places: int, max_waiting: float, places_each: float = math.inf) -> None:
        """Those who have a place, or wait for one, keep it."""
        self._places, self._max_waiting, self._places_each = places, max_waiting, places_each
        self._hand_out()

    def has_place(self, owner: Hashable) -> bool:
        return self.taken < self._places and self._held.get(owner, 0) < self._places_each

    def would_refuse(self, owner: Hashable) -> bool:
        return self.waiting >= self._max_waiting and not self.has_place(owner) and not self._greedier_than(owner)

    async def take(self, owner: Hashable) -> None:
        """Raises QueueFull, at once or when another request has displaced this one."""
        if self.has_place(owner):
            self._grant(owner)
            return
        if self.waiting >= self._max_waiting:
            if not (greedier := self._greedier_than(owner)):
                raise QueueFull
            greediest = max(greedier, key=self._demand)
            self._settle(greediest, next(reversed(self._lines[greediest])), granted=False)
        turn: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._lines.setdefault(owner, OrderedDict())[turn] = None
        self.waiting += 1
        try:
            granted = await turn
        except BaseException:
            if turn in self._lines.get(owner, ()):
                self._settle(owner, turn, granted=False)
            elif not turn.cancelled() and turn.result():  # the place came in the same instant
                self.release(owner)
            raise
        if not granted:
            raise QueueFull

    def release(self, owner: Hashable) -> None:
        self.taken -= 1
        if held := self._held.pop(owner) - 1:
            self._held[owner] = held
        if self._lines:
            if owner in self._lines:
                self._lines[owner] = self._lines.pop(owner)
            self._hand_out()

    def _hand_out(self) -> None:
        while eligible := [owner for owner in self._lines if self.has_place(owner)]:
            owner = min(eligible, key=lambda each: self._held.get(each, 0))
            self._settle(owner, next(iter(self._lines[owner])), granted=True)

    def _settle(self, owner: Hashable, turn: asyncio.Future[bool], *, granted: bool) -> None:
        line = self._lines[owner]
        del line[turn]
        self.waiting -= 1
        if not line:
            del self._lines[owner]
        if not turn.done():
            turn.set_result(granted)
            if granted:
                self._grant(owner)

    def _grant(self, owner: Hashable) -> None:
        self.taken += 1
        self._held[owner] = self._held.get(owner, 0) + 1

    def _demand(self, owner: Hashable) -> int:
        return self._held.get(owner, 0) + len(self._lines.get(owner, ()))

    def _greedier_than(self, owner: Hashable) -> list[Hashable]:
        with_one_more = self._demand(owner) + 1
        return [other for other in self._lines if self._demand(other) > with_one_more]
