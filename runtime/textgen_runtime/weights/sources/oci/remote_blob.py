"""A blob in a registry as a file that can be read and sought, for looking into a layer without storing it."""

import io
from collections.abc import Generator

from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.reading import Read
from textgen_runtime.weights.retry import with_backoff


class RemoteBlob(io.RawIOBase):
    """Asks for `span` bytes at a time, and skips a longer stretch without downloading it."""

    def __init__(self, read: Read, blob: ModelFile, span: int) -> None:
        self._read, self._blob, self._span = read, blob, span
        self._position = self._received = 0
        self._chunk = b""
        """The bytes just before `_received`."""
        self._reply: Generator[bytes, None, None] | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._blob.size}[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        end = self._blob.size if size < 0 else min(self._position + size, self._blob.size)
        if not -len(self._chunk) <= self._position - self._received < self._span:
            self._hang_up()
            self._received, self._chunk = self._position, b""
        data = bytearray()
        while self._position < end:
            while self._received <= self._position:
                self._chunk = with_backoff(self._next_chunk)
                self._received += len(self._chunk)
            start = len(self._chunk) - (self._received - self._position)
            data += (piece := self._chunk[start : start + end - self._position])
            self._position += len(piece)
        return bytes(data)

    def close(self) -> None:
        self._hang_up()
        super().close()

    def _next_chunk(self) -> bytes:
        try:
            if self._reply and (chunk := next(self._reply, b"")):
                return chunk
            self._reply = self._read(self._blob, self._received, min(self._received + self._span, self._blob.size))
            if chunk := next(self._reply, b""):
                return chunk
            raise self._blob.arrived_damaged()
        except WeightsError:
            self._hang_up()
            raise

    def _hang_up(self) -> None:
        if self._reply:
            self._reply.close()
        self._reply = None
