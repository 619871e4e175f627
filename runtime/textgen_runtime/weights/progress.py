"""Adds up what several threads have done, and tells a listener at each percent, or a few times a second."""

import threading
import time
from collections.abc import Callable

from textgen_runtime.protocol.weights import Progress, Stage

Listener = Callable[[Progress], None]

_INTERVAL = 0.1


class Meter:
    def __init__(self, listener: Listener, stage: Stage, total: int) -> None:
        self._listener, self._stage, self._total = listener, stage, total
        self._lock = threading.Lock()
        self._done = 0
        self._due = 0.0

    def reach(self, position: int) -> None:
        """Counts up to this position, for a single writer. What lies past the total, such as a header, is left out."""
        self.add(min(position, self._total) - self._done)

    def finish(self) -> None:
        """Counts the rest as done, where the total held bytes that were not needed."""
        self.reach(self._total)

    def add(self, size: int) -> None:
        """`size` is negative when bytes are thrown away."""
        with self._lock:
            before, self._done = self._done, self._done + size
            stepped = self._total and before * 100 // self._total != self._done * 100 // self._total
            if (now := time.monotonic()) >= self._due or stepped:
                self._due = now + _INTERVAL
                self._listener(Progress(stage=self._stage, done_bytes=self._done, total_bytes=self._total))
