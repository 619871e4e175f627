"""Settings of the whole process that the front's budgets count on."""

import contextlib
import ctypes
import resource

from textgen_runtime.http.budget import MOST_DESCRIPTORS

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def allow_many_connections() -> None:
    """Each request holds two sockets, and the usual soft limit is 1024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        soft = min(hard, MOST_DESCRIPTORS) if hard > 0 else MOST_DESCRIPTORS
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def return_large_blocks() -> None:
    """Left to itself, glibc comes to keep blocks of up to 32 MiB on the heap, where freed ones still count as used."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 2**20)
        mallopt(_M_TRIM_THRESHOLD, 16 * 2**20)
