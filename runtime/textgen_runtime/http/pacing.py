"""Spreads work on large bodies, and on bursts of requests, over turns of the event loop.

A small request needs some ten turns. If one turn took in everything that had arrived, each would take seconds.
"""

import asyncio
import heapq
import itertools
import time
from collections import deque
from collections.abc import Callable

SMALL = 4096
"""Work on fewer bytes needs no pacing."""
_BYTES_TO_A_TURN = 512 * 1024
_STEP_BYTES = 32 * 1024  # what any step counts for, beside its size
_LONG_TURN_SECONDS = 0.01
_OVERTAKING = 4 * 2**20  # a step is overtaken by smaller ones for a second for each so many bytes
_STARTS_TO_A_TURN = 16


class Pacer:
    def __init__(self) -> None:
        self._spent = 0
        self._waiting: list[tuple[float, int, int, Callable[[], None]]] = []
        self._numbers = itertools.count()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def allows(self, size: int) -> bool:
        """Whether this turn still has time for work on so many bytes, which is then counted."""
        if self._waiting or self._spent >= _BYTES_TO_A_TURN:
            return False
        if not self._spent:
            asyncio.get_running_loop().call_soon(self._end_turn, time.thread_time())
        self._spent += size + _STEP_BYTES
        return True

    def later(self, size: int, step: Callable[[], None]) -> None:
        """For work that `allows` has just refused."""
        heapq.heappush(self._waiting, (time.monotonic() + size / _OVERTAKING, next(self._numbers), size, step))

    async def turn(self, size: int) -> None:
        if not self.allows(size):
            ready = asyncio.Event()
            self.later(size, ready.set)
            await ready.wait()

    def _end_turn(self, began: float) -> None:
        """One step cannot be split, so after a long one the small requests get as much time to themselves."""
        if (seconds := time.thread_time() - began) > _LONG_TURN_SECONDS:
            self._spent = _BYTES_TO_A_TURN
            asyncio.get_running_loop().call_later(seconds, self._begin_turn)
        else:
            self._begin_turn()

    def _begin_turn(self) -> None:
        self._spent = 0
        while self._waiting and self._spent < _BYTES_TO_A_TURN:
            *_, size, step = heapq.heappop(self._waiting)
            self._spent += size + _STEP_BYTES
            step()
        if self._spent:
            asyncio.get_running_loop().call_soon(self._end_turn, time.thread_time())


class Starts:
    """Starts each key's first requests of a turn at once, so that they overtake what is left of a burst."""

    def __init__(self) -> None:
        self._arrived: dict[str, int] = {}
        self._waiting: deque[asyncio.Event] = deque()

    async def turn(self, key: str) -> None:
        if not (self._arrived or self._waiting):
            asyncio.get_running_loop().call_soon(self._next_turn)
        self._arrived[key] = arrived = self._arrived.get(key, 0) + 1
        if arrived > _STARTS_TO_A_TURN:
            self._waiting.append(ready := asyncio.Event())
            await ready.wait()

    def _next_turn(self) -> None:
        self._arrived.clear()
        for _ in range(min(_STARTS_TO_A_TURN, len(self._waiting))):
            self._waiting.popleft().set()
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._next_turn)
