"""Settings of the whole process that the front's budgets count on."""

import asyncio
import contextlib
import ctypes
import gc
import resource
import weakref

from textgen_runtime.http.budget import MOST_DESCRIPTORS

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_SMALL_REQUEST = 64 * 1024
_MOST_GARBAGE = 32 * 2**20


class Garbage:
    """A failed request's memory is often in a cycle with its exception, and the collector counts objects, not bytes."""

    def __init__(self) -> None:
        self._bytes = 0

    def add(self, size: int, record: object) -> None:
        """A collection stalls every caller, so a request counts only if its record outlives its task."""
        if size > _SMALL_REQUEST:
            soon = asyncio.get_running_loop().call_soon
            soon(soon, self._count, size, weakref.ref(record))  # The task's own callbacks take the first turn.

    def _count(self, size: int, record: weakref.ref[object]) -> None:
        if record() is not None:
            self._bytes += size
            if self._bytes > _MOST_GARBAGE:
                self._bytes = 0
                gc.collect()


def allow_many_connections() -> None:
    """Each request holds two sockets, and the usual soft limit is 1024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        soft = min(hard, MOST_DESCRIPTORS) if hard > 0 else MOST_DESCRIPTORS
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def collect_less_often() -> None:
    """At the usual rate, collections take most of the time of reading a conversation with very many turns."""
    gc.set_threshold(20_000)


def return_large_blocks() -> None:
    """Left to itself, glibc comes to keep blocks of up to 32 MiB on the heap, where freed ones still count as used."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 2**19)
        mallopt(_M_TRIM_THRESHOLD, 16 * 2**20)
