"""Lets a test hold the downloads from a hub or a registry, so that "in mid-download" is a state and not a race."""

import threading
import time

_BURST_SECONDS = 0.5  # so that a sleep that ends late costs no bandwidth


class Flow:
    """Counts the bytes of files that are served, and can hold, slow or cut them. Listings are never held."""

    def __init__(self) -> None:
        self.bytes_served = 0
        self.bytes_per_second: int | None = None
        """The limit for each connection."""
        self.shared_bytes_per_second: int | None = None
        """The limit for all connections together."""
        self._link_free_at = 0.0
        self._changed = threading.Condition()
        self._limit: int | None = None
        self._held = 0
        self._cuts = 0

    def hold(self, after_bytes: int = 0) -> None:
        """Serve this many more bytes, over all files, and then stall until `release` or `cut`."""
        with self._changed:
            self._limit = self.bytes_served + after_bytes

    def wait_until_held(self, timeout: float = 60) -> None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._held, timeout):
                raise TimeoutError(f"no download stalled within {timeout} s; {self.bytes_served} bytes were served")

    def release(self) -> None:
        with self._changed:
            self._limit = None
            self._changed.notify_all()

    def cut(self) -> None:
        """Break the connections of the downloads that are held, and let new ones through."""
        with self._changed:
            self._cuts += 1
            self.release()

    def take(self, wanted: int) -> int:
        """Returns how many of these bytes the server may send now. Zero means hang up."""
        with self._changed:
            cuts = self._cuts
            if not self._open():
                self._held += 1
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._open() or self._cuts != cuts)
                self._held -= 1
            if self._cuts != cuts:
                return 0
            granted = wanted if self._limit is None else min(wanted, self._limit - self.bytes_served)
            self.bytes_served += granted
            if shared := self.shared_bytes_per_second:
                self._link_free_at = max(self._link_free_at, time.monotonic() - _BURST_SECONDS) + granted / shared
            wait = self._link_free_at - time.monotonic()
        if wait > 0:
            time.sleep(wait)
        if rate := self.bytes_per_second:
            time.sleep(granted / rate)
        return granted

    def _open(self) -> bool:
        return self._limit is None or self.bytes_served < self._limit
