"""The memory that requests may hold at once: their bodies, their copies for the engine, and their replies.

Whatever takes memory must leave several times as much free. So a flood of large requests stops short of the limit, and
smaller ones still get in.
"""

import resource
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from textgen_runtime.http.errors import ApiError, overloaded
from textgen_runtime.http.pacing import SMALL, Pacer

_BASE_BYTES = 256 * 2**20
_LARGEST_BODIES = 8  # the budget grows by this many, so that any body within the limit can be served
_HEADROOM = 8  # times what is taken
_MOST_HEADROOM = 48 * 2**20
_KEY_SHARE = 0.75
_AMPLE = 16  # while the budget is this many times what is held, none of the rules can refuse
# Calls beyond a request's first only make it faster, so all of them together get a small share.
_COPIES_MEMORY = 0.2
_COPIES_DESCRIPTORS = 0.15
_CONNECTION_BYTES = 128 * 1024  # the buffers of one connection to the engine
_OTHER_DESCRIPTORS = 80  # for files, helper processes, listening sockets and the event loop
MOST_DESCRIPTORS = 65536


def descriptors(share: float) -> int:
    """That share of the sockets that the process may open."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    usable = (min(limit, MOST_DESCRIPTORS) if limit > 0 else MOST_DESCRIPTORS) - _OTHER_DESCRIPTORS
    return max(int(usable * share), 8)


class Budget:
    def __init__(self, reclaim: Callable[["Account", int], None] = lambda account, size: None) -> None:
        """`reclaim` is called before a refusal, and may close other accounts."""
        self.reclaim = reclaim
        self.pacer = Pacer()
        self.capacity = _BASE_BYTES
        self.held = 0
        self.held_by: dict[str, int] = {}
        self.copies = self.copies_bytes = 0

    def allow_bodies_of(self, size: int) -> None:
        self.capacity = _BASE_BYTES + _LARGEST_BODIES * size

    @property
    def free(self) -> int:
        return self.capacity - self.held


class Account:
    """What one request holds."""

    __slots__ = ("_budget", "copy_size", "keeps_streams", "key", "size")

    def __init__(self, budget: Budget | None, key: str = "") -> None:
        self._budget = budget
        self.key = key
        self.size = 0
        self.copy_size = 0
        """The bytes of one call to the engine."""
        self.keeps_streams = False
        """What the engine streams is gathered rather than passed on."""

    def is_within_share(self, size: int) -> bool:
        """Whether its key may have that much more."""
        budget = self._budget
        if not (budget and self.key):
            return True
        return budget.held_by.get(self.key, 0) + _with_headroom(size) <= budget.capacity * _KEY_SHARE

    def fits(self, size: int) -> bool:
        return self._budget is None or (_with_headroom(size) <= self._budget.free and self.is_within_share(size))

    def take(self, size: int) -> None:
        """Raises ApiError if the budget cannot spare that much."""
        if self._budget is None:
            return
        if (self._budget.held + size) * _AMPLE < self._budget.capacity:
            self._add(size)
            return
        most = int(self._budget.capacity * _KEY_SHARE) - _MOST_HEADROOM
        if self.size + size > most > 0:
            cause = f"the request and its reply need more than {most >> 20} MiB of memory, which is the most for one"
            raise ApiError("request_too_large", f"{cause}: stream the reply, or ask for fewer choices or logprobs")
        if not self.fits(size):
            self._budget.reclaim(self, size)
            if not self.fits(size):
                raise overloaded("too many large requests and replies are under way: try again shortly")
        self._add(size)

    def give_back(self, size: int) -> None:
        self._add(-size)

    def settle(self, size: int = 0) -> None:
        """From now on it holds this much, which is already in memory and so cannot be refused."""
        self._add(size - self.size)

    async def pace(self, size: int) -> None:
        """Waits until the event loop has time for work on so many bytes."""
        if size > SMALL and self._budget:
            await self._budget.pacer.turn(size)

    @contextmanager
    def calls_at_once(self, wanted: int) -> Iterator[int]:
        """How many calls to the engine the request may have under way, which is at least one."""
        budget = self._budget
        if budget is None:
            yield wanted
            return
        each = self.copy_size + _CONNECTION_BYTES
        spare = min(budget.capacity * _COPIES_MEMORY - budget.copies_bytes, budget.free - _MOST_HEADROOM)
        copies = max(0, min(wanted - 1, int(spare // each), descriptors(_COPIES_DESCRIPTORS) - budget.copies))
        self._add_copies(budget, copies, each)
        try:
            yield 1 + copies
        finally:
            self._add_copies(budget, -copies, each)

    def _add_copies(self, budget: Budget, count: int, each: int) -> None:
        budget.copies += count
        budget.copies_bytes += count * each
        self._add(count * each)

    def _add(self, size: int) -> None:
        if budget := self._budget:
            self.size += size
            budget.held += size
            if self.key and (held := budget.held_by.pop(self.key, 0) + size):
                budget.held_by[self.key] = held


UNLIMITED = Account(None)
current: ContextVar[Account] = ContextVar("account", default=UNLIMITED)
"""That of the request that the running task works for."""


def _with_headroom(size: int) -> int:
    return size + min(_HEADROOM * size, _MOST_HEADROOM)
