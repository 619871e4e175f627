"""Keys that need a reconcile: each waits at most once, and is never worked on twice at the same time.

Namespaces take turns, so a thousand new services in one keep no other's waiting.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from typing import NamedTuple

_log = logging.getLogger(__name__)

_LONGEST_BACKOFF_SECONDS = 60


class Key(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class _Turns:
    """A queue that is first in, first out within each namespace."""

    def __init__(self) -> None:
        self._namespaces: asyncio.Queue[str] = asyncio.Queue()
        self._keys: dict[str, deque[Key]] = {}

    def put(self, key: Key) -> None:
        if key.namespace not in self._keys:
            self._namespaces.put_nowait(key.namespace)
        self._keys.setdefault(key.namespace, deque()).append(key)

    async def get(self) -> Key:
        namespace = await self._namespaces.get()
        key = self._keys[namespace].popleft()
        if self._keys[namespace]:
            self._namespaces.put_nowait(namespace)
        else:
            del self._keys[namespace]
        return key


class WorkQueue:
    def __init__(self) -> None:
        self._ready = _Turns()
        self._wanted: set[Key] = set()
        self._running: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._failures: dict[Key, int] = {}

    def add(self, key: Key) -> None:
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._running:
                self._ready.put(key)

    def hurry(self) -> None:
        """Adds each key that is due only later."""
        for key in self._timers:
            self.add(key)

    async def work(self, reconcile: Callable[[Key], Awaitable[float | None]]) -> None:
        """Works until cancelled. `reconcile` returns the seconds after which it wants the key again, if at all."""
        while True:
            key = await self._ready.get()
            self._wanted.remove(key)
            self._running.add(key)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            try:
                if (delay := await self._attempt(key, reconcile)) is not None:
                    self._timers[key] = asyncio.get_running_loop().call_later(delay, self.add, key)
            except asyncio.CancelledError:
                self._wanted.add(key)
                raise
            finally:
                self._running.remove(key)
                if key in self._wanted:
                    self._ready.put(key)

    async def _attempt(self, key: Key, reconcile: Callable[[Key], Awaitable[float | None]]) -> float | None:
        failures = self._failures.pop(key, 0)
        try:
            return await reconcile(key)
        except Exception:
            self._failures[key] = failures + 1
            delay = min(1 << failures, _LONGEST_BACKOFF_SECONDS)
            _log.exception("%s: reconcile failed, trying again in %d s", key, delay)
            return delay
