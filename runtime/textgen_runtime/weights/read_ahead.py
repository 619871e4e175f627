"""Fetches a later range of a file into memory, over a connection of its own, while the earlier ones are written."""

import logging
import threading
from collections.abc import Generator, Iterator
from contextlib import closing

log = logging.getLogger(__name__)


_BLOCK = 2**20


class ReadAhead:
    """Makes one attempt. The file's own thread asks again for whatever is missing, and so meets any lasting error."""

    def __init__(self, chunks: Generator[bytes, None, None], start: int, end: int, buffer: memoryview) -> None:
        """`buffer` is reused from range to range. Memory that each thread took for itself would not be given back."""
        self.start, self.end, self.buffer = start, end, buffer
        self._changed = threading.Condition()
        self._filled, self._has_ended, self._cancelled = 0, False, False
        threading.Thread(target=self._receive, args=(chunks,), daemon=True).start()

    def __iter__(self) -> Iterator[memoryview]:
        given = 0
        while True:
            with self._changed:
                while given == self._filled and not self._has_ended:
                    self._changed.wait()
                reached = min(self._filled, given + _BLOCK)
            if reached == given:
                return
            yield self.buffer[given:reached]
            given = reached

    def cancel(self) -> None:
        self._cancelled = True

    def _receive(self, chunks: Generator[bytes, None, None]) -> None:
        try:
            with closing(chunks):
                for chunk in chunks:
                    piece = chunk[: self.end - self.start - self._filled]
                    self.buffer[self._filled : self._filled + len(piece)] = piece
                    with self._changed:
                        self._filled += len(piece)
                        self._changed.notify()
                    if len(piece) < len(chunk) or self._cancelled:
                        return
        except Exception as error:
            log.debug("A range was not read ahead: %s", type(error).__name__)
        finally:
            with self._changed:
                self._has_ended = True
                self._changed.notify()
