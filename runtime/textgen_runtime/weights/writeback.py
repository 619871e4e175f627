"""Sends a large file to the disk while it is written.

Unwritten pages count against a container's memory limit, and would all be left for the final fsync.
"""

import os
import sys
from typing import BinaryIO

_STRETCH = 16 * 2**20


class Writeback:
    def __init__(self, stream: BinaryIO) -> None:
        self._descriptor, self._sent = stream.fileno(), stream.tell()

    def reached(self, position: int) -> None:
        """The file is now written up to `position`."""
        if sys.platform == "linux" and position - self._sent >= _STRETCH:
            os.posix_fadvise(self._descriptor, self._sent, position - self._sent, os.POSIX_FADV_DONTNEED)
            self._sent = position
