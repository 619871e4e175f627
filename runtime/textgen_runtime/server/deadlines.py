"""The deadlines of all open requests, on one timer, since making and cancelling a timer for each is slow."""

import asyncio
from contextvars import Context

_LEAST_PAUSE_SECONDS = 0.1  # so that thousands which expire in a row do not each cost a look at all the others


class Deadlines:
    def __init__(self) -> None:
        self._due: dict[asyncio.Timeout, float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._rings_at = 0.0

    def add(self, deadline: asyncio.Timeout, seconds: float) -> None:
        """The deadline has no time of its own, and its block has been entered."""
        loop = asyncio.get_running_loop()
        self._due[deadline] = due = loop.time() + seconds
        if self._timer is None or due < self._rings_at:
            self._ring_at(loop, due)

    def discard(self, deadline: asyncio.Timeout) -> None:
        self._due.pop(deadline, None)

    def _ring_at(self, loop: asyncio.AbstractEventLoop, moment: float) -> None:
        if self._timer:
            self._timer.cancel()
        # In an empty context, or the timer would keep a request's account and trace alive.
        self._timer, self._rings_at = loop.call_at(moment, self._expire, loop, context=Context()), moment

    def _expire(self, loop: asyncio.AbstractEventLoop) -> None:
        now, self._timer = loop.time(), None
        for deadline in [each for each, due in self._due.items() if due <= now]:
            del self._due[deadline]
            if not deadline.expired():
                deadline.reschedule(0)
        if self._due:
            self._ring_at(loop, max(min(self._due.values()), now + _LEAST_PAUSE_SECONDS))
