"""Places for requests at the engine, a bounded queue for them that is fair between keys, and each key's limits."""

import asyncio
import math
import time

from textgen_crds.serving import Limits
from textgen_runtime.fairness import FairQueue, QueueFull, caller
from textgen_runtime.http.errors import ApiError, overloaded


class Admission:
    """Used as `async with admission:`, so that no way out of a request can keep its place."""

    def __init__(self, limits: Limits) -> None:
        self._queue = FairQueue(limits.max_concurrency)
        self._spent: dict[str, tuple[float, float]] = {}  # by key: tokens not yet earned back, and as of when
        self.resize(limits)

    @property
    def in_flight(self) -> int:
        return self._queue.taken

    @property
    def queued(self) -> int:
        return self._queue.waiting

    def resize(self, limits: Limits) -> None:
        """Requests that already have a place, or wait for one, keep it."""
        self.limits = limits
        self._tokens_per_minute = limits.per_key.tokens_per_minute or 0
        self._queue.resize(limits.max_concurrency, limits.max_queue, limits.per_key.max_concurrency or math.inf)

    def screen(self) -> None:
        """Raises the 429 that the caller would get now, so that nothing is prepared in vain."""
        key = caller.get()
        if self._tokens_per_minute:
            self._require_tokens(key)
        if self._queue.would_refuse(key):
            raise self._no_place(f"the queue of {self.limits.max_queue} is full")

    def charge(self, key: str, tokens: int) -> None:
        if self._tokens_per_minute and tokens:
            self._spent[key] = self._outstanding(key) + tokens, time.monotonic()

    async def __aenter__(self) -> None:
        key, seconds = caller.get(), self.limits.queue_timeout_seconds
        try:
            if self._queue.has_place(key):
                await self._queue.take(key)  # at once, so it needs no timer
            else:
                self.screen()
                async with asyncio.timeout(seconds):
                    await self._queue.take(key)
        except QueueFull:
            raise self._no_place(f"the queue of {self.limits.max_queue} is full") from None
        except TimeoutError:
            raise self._no_place(f"none came free within {seconds} seconds") from None
        if self._tokens_per_minute:
            try:
                self._require_tokens(key)  # the requests before this one may have used them up
            except ApiError:
                self._queue.release(key)
                raise

    async def __aexit__(self, *_: object) -> None:
        self._queue.release(caller.get())

    def _outstanding(self, key: str) -> float:
        tokens, since = self._spent.get(key, (0, 0))
        return max(0, tokens - (time.monotonic() - since) * self._tokens_per_minute / 60)

    def _require_tokens(self, key: str) -> None:
        """A reply's length is not known beforehand, so a key may overdraw, and then waits until that is earned back."""
        rate = self._tokens_per_minute
        if (overdrawn := self._outstanding(key) - rate) >= 0:
            seconds = int(60 * overdrawn / rate) + 1
            cause = f"this key has used up limits.perKey.tokensPerMinute, which is {rate}: try again in {seconds} s"
            raise ApiError("rate_limit_exceeded", cause, headers={"retry-after": str(seconds)})

    def _no_place(self, cause: str) -> ApiError:
        limits = self.limits
        taken = f"all {limits.max_concurrency} places are taken"
        if self.in_flight < limits.max_concurrency:
            taken = f"this key has all {limits.per_key.max_concurrency} places of limits.perKey.maxConcurrency"
        return overloaded(f"{taken}, and {cause}: try again shortly")
