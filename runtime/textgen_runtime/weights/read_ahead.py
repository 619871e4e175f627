"""Fetches a later range of a file into memory, over a connection of its own, while the earlier ones are written."""

import logging
import queue
import threading
from collections.abc import Generator, Iterator
from contextlib import closing

log = logging.getLogger(__name__)


class ReadAhead:
    """Makes one attempt. The file's own thread asks again for whatever is missing, and so meets any lasting error."""

    def __init__(self, chunks: Generator[bytes, None, None], start: int, end: int) -> None:
        self.start, self.end = start, end
        self._arrived: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._cancelled = False
        threading.Thread(target=self._receive, args=(chunks,), daemon=True).start()

    def __iter__(self) -> Iterator[bytes]:
        while (chunk := self._arrived.get()) is not None:
            yield chunk

    def cancel(self) -> None:
        self._cancelled = True

    def _receive(self, chunks: Generator[bytes, None, None]) -> None:
        left = self.end - self.start
        try:
            with closing(chunks):
                for chunk in chunks:
                    self._arrived.put(chunk[:left])
                    left -= len(chunk)
                    if left < 0 or self._cancelled:
                        return
        except Exception as error:
            log.debug("A range was not read ahead: %s", type(error).__name__)
        finally:
            self._arrived.put(None)
