"""Where requests wait while no pod is ready: so many at most, in the order in which they came."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from textgen_runtime.http.errors import overloaded

T = TypeVar("T")


class Holding:
    def __init__(self) -> None:
        self.count = 0
        self._changed = asyncio.Event()
        self._occupied = asyncio.Event()

    async def until(self, find: Callable[[], T | None], most: int) -> T:
        """Returns what `find` gives once it gives anything. It is asked again after each `look_again`."""
        if self.count >= most:
            bound = f"{most} requests already wait for it, which is limits.maxConcurrency and limits.maxQueue together"
            raise overloaded(f"the model is starting, and {bound}: try again shortly")
        self.count += 1
        self._occupied.set()
        try:
            while (found := find()) is None:
                await self._changed.wait()
            return found
        finally:
            self.count -= 1
            if not self.count:
                self._occupied.clear()

    def look_again(self) -> None:
        if self.count:
            self._changed.set()
            self._changed = asyncio.Event()

    async def until_occupied(self) -> None:
        await self._occupied.wait()
