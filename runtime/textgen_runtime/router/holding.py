"""Where requests wait while no pod is ready: so many at most, in the order in which they came."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from textgen_runtime.http.errors import ApiError, overloaded

T = TypeVar("T")


class Holding:
    def __init__(self) -> None:
        self.count = 0
        self._lines: dict[str, dict[object, None]] = {}  # by key, a ticket for each of its requests
        self._changed = asyncio.Event()
        self._occupied = asyncio.Event()

    async def until(self, find: Callable[[], T | None], key: str, most: int) -> T:
        """Returns what `find` gives once it gives anything. It is asked again after each `look_again`.

        When `most` are waiting, the key with the most requests loses its latest, as in a replica's queue.
        """
        line, ticket = self._lines.setdefault(key, {}), object()
        if self.count >= most:
            longest = max(self._lines.values(), key=len)
            if len(longest) <= len(line) + 1:
                raise _full(most)
            longest.popitem()
            self.look_again()
        else:
            self.count += 1
        line[ticket] = None
        self._occupied.set()
        try:
            while ticket in line:
                if (found := find()) is not None:
                    return found
                await self._changed.wait()
            raise _full(most)
        finally:
            if ticket in line:
                del line[ticket]
                self.count -= 1
            if not self.count:
                self._occupied.clear()

    def look_again(self) -> None:
        if self.count:
            self._changed.set()
            self._changed = asyncio.Event()

    async def until_occupied(self) -> None:
        await self._occupied.wait()


def _full(most: int) -> ApiError:
    bound = f"{most} requests already wait for it, which is limits.maxConcurrency and limits.maxQueue together"
    return overloaded(f"the model is starting, and {bound}: try again shortly")
