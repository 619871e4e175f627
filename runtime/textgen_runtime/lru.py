"""A cache bounded by size, not by count: one entry may be twenty bytes and the next a megabyte."""

from collections import OrderedDict
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Lru(Generic[K, V]):
    def __init__(self, capacity: int) -> None:
        self._free = capacity
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def get(self, key: K) -> V | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        self._entries.move_to_end(key)
        return entry[0]

    def add(self, key: K, value: V, size: int) -> None:
        """The newest entry stays whatever its size, as it is about to be used again."""
        self.discard(key)
        self._free -= size
        while self._free < 0 and self._entries:
            self._free += self._entries.popitem(last=False)[1][1]
        self._entries[key] = value, size

    def discard(self, key: K) -> None:
        if key in self._entries:
            self._free += self._entries.pop(key)[1]
