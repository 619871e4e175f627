"""Slots for requests at the engine, and a bounded first-come queue for them."""

import asyncio
from collections import OrderedDict

from textgen_crds.serving import Limits
from textgen_runtime.http.errors import ApiError, overloaded


class Admission:
    """Used as `async with admission:`, so that no way out of a request can keep its slot."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._queue: OrderedDict[asyncio.Future[None], None] = OrderedDict()
        self.in_flight = 0

    @property
    def queued(self) -> int:
        return len(self._queue)

    def resize(self, limits: Limits) -> None:
        """Requests that already have a slot, or wait for one, keep it."""
        self.limits = limits
        self._hand_out()

    async def __aenter__(self) -> None:
        limits = self.limits
        if self.in_flight < limits.max_concurrency:
            self.in_flight += 1
            return
        if len(self._queue) >= limits.max_queue:
            raise _no_slot(f"all {limits.max_concurrency} places are taken and the queue of {limits.max_queue} is full")
        turn = asyncio.get_running_loop().create_future()
        self._queue[turn] = None
        try:
            async with asyncio.timeout(limits.queue_timeout_seconds):
                await turn
        except BaseException as interruption:
            self._queue.pop(turn, None)
            if turn.done() and not turn.cancelled():  # the slot came in the same instant
                self._release()
            if isinstance(interruption, TimeoutError):
                raise _no_slot(f"no place came free within {limits.queue_timeout_seconds} seconds") from None
            raise

    async def __aexit__(self, *_: object) -> None:
        self._release()

    def _release(self) -> None:
        self.in_flight -= 1
        self._hand_out()

    def _hand_out(self) -> None:
        while self._queue and self.in_flight < self.limits.max_concurrency:
            turn, _ = self._queue.popitem(last=False)
            if not turn.done():
                self.in_flight += 1
                turn.set_result(None)


def _no_slot(cause: str) -> ApiError:
    return overloaded(f"{cause}: try again shortly")
