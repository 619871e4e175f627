"""Sends a large file to the disk while it is written.

Unwritten pages count against a container's memory limit, and would all be left for the final fsync.
"""

import hashlib
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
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


def write_file(path: Path, blocks: Iterable[bytes], reached: Callable[[int], object] = lambda _: None) -> str:
    """Returns the file's SHA-256, once it is on the disk. `reached` is told its size after each block."""
    digest, size = hashlib.sha256(), 0
    with path.open("wb") as stream:
        writeback = Writeback(stream)
        for block in blocks:
            size += stream.write(block)
            digest.update(block)
            writeback.reached(size)
            reached(size)
        stream.flush()
        os.fsync(stream.fileno())
    return digest.hexdigest()
