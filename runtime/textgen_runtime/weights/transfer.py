"""Copies files from a source into a folder: in ranges, several at once, hashed on the way, and resumably.

Each file is written in order, and ranges that arrive early wait in memory. A partial file is thus its own record of
progress, so there is no moment at which a kill leaves a wrong one. What is already there is hashed again.
"""

import mmap
import os
import queue
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from textgen_runtime.weights.files import Checksum, ModelFile
from textgen_runtime.weights.progress import Meter
from textgen_runtime.weights.read_ahead import ReadAhead
from textgen_runtime.weights.reading import Read
from textgen_runtime.weights.retry import with_backoff
from textgen_runtime.weights.writeback import Writeback

_CONNECTIONS = 8
_FIRST_RANGE = 2**20
_RANGE = 16 * 2**20  # Each spare connection holds at most one in memory.
_LONE_RANGE = 128 * 2**20  # With no spare connection, ranges double up to this, which saves requests.
_BLOCK = 2**20

_Spare = queue.SimpleQueue[memoryview]
"""A buffer for each connection that no file needs."""


def transfer(read: Read, files: Sequence[ModelFile], folder: Path, meter: Meter) -> None:
    """Returns when all the files are whole and on disk, or raises the first error at once."""
    meter.add(0)
    waiting: queue.SimpleQueue[ModelFile] = queue.SimpleQueue()
    outcomes: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()
    stop = threading.Event()
    threads = min(_CONNECTIONS, len(files))
    spare: _Spare = queue.SimpleQueue()
    for _ in range(_CONNECTIONS - threads):
        spare.put(_buffer())

    def work() -> None:
        while not stop.is_set():
            try:
                file = waiting.get_nowait()
            except queue.Empty:
                spare.put(_buffer())
                return
            try:
                _Download(read, file, meter, stop, spare).into(folder / file.path)
                outcomes.put(None)
            except Exception as error:
                outcomes.put(error)

    for file in sorted(files, key=lambda file: -file.size):
        waiting.put(file)
    try:
        # Not an executor, which would make Ctrl-C and the first error wait for every stalled read.
        for _ in range(threads):
            threading.Thread(target=work, daemon=True).start()
        for _ in files:
            if error := outcomes.get():
                raise error
    finally:
        stop.set()


def checksum_of(file: ModelFile, stream: BinaryIO, meter: Meter | None = None) -> Checksum:
    checksum = Checksum(file)
    while block := stream.read(_BLOCK):
        checksum.update(block)
        if meter:
            meter.add(len(block))
    return checksum


def _buffer() -> memoryview:
    """Returns room for one range, which takes no memory until it is written to."""
    return memoryview(mmap.mmap(-1, _RANGE, flags=mmap.MAP_PRIVATE))


class _StoppedError(Exception):
    pass


class _Output(NamedTuple):
    stream: BinaryIO
    checksum: Checksum
    writeback: Writeback


class _Download:
    def __init__(self, read: Read, file: ModelFile, meter: Meter, stop: threading.Event, spare: _Spare) -> None:
        self._read, self._file, self._meter, self._stop, self._spare = read, file, meter, stop, spare

    def into(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        # Not opened to append: where a file system ignores locks, two writers then put the same bytes in one place.
        with path.open("r+b") as stream:
            # The second pass is for a start that a power cut left wrong, or a fault on the way.
            for _ in range(2):
                if self._complete(stream):
                    os.fsync(stream.fileno())
                    return
                self._meter.add(-stream.tell())
                stream.seek(0)
                stream.truncate()
        raise self._file.arrived_damaged()

    def _complete(self, stream: BinaryIO) -> bool:
        checksum = checksum_of(self._file, stream, self._meter)
        output = _Output(stream, checksum, Writeback(stream))
        size, ahead = self._file.size, deque[ReadAhead]()
        if size - checksum.size > _RANGE:
            # If the server ignores ranges this brings the whole file, which each further connection would too.
            self._read_until(checksum.size + _FIRST_RANGE, output, may_run_on=True)
        lone = _RANGE
        try:
            while checksum.size < size:
                self._read_ahead(ahead, checksum.size)
                if not ahead:
                    self._read_until(min(checksum.size + lone, size), output, may_run_on=True)
                    lone = min(2 * lone, _LONE_RANGE)
                    continue
                self._read_until(ahead[0].start, output)
                for chunk in ahead[0]:
                    self._write(chunk, output)
                self._read_until(ahead[0].end, output)
                self._spare.put(ahead.popleft().buffer)
        finally:
            for abandoned in ahead:
                abandoned.cancel()
        return checksum.matches()

    def _read_ahead(self, ahead: deque[ReadAhead], position: int) -> None:
        """Starts a further range on each connection that no file needs."""
        start = ahead[-1].end if ahead else position + _RANGE
        with suppress(queue.Empty):
            while start < self._file.size:
                buffer, end = self._spare.get_nowait(), min(start + _RANGE, self._file.size)
                ahead.append(ReadAhead(self._read(self._file, start, end), start, end, buffer))
                start = end

    def _read_until(self, end: int, output: _Output, *, may_run_on: bool = False) -> None:
        checksum, asked = output.checksum, end

        def attempt() -> None:
            nonlocal end
            if self._stop.is_set():
                raise _StoppedError
            if checksum.size >= end:
                return
            # One byte too many shows that a file is not the listed one.
            limit = self._file.size + 1 if may_run_on else end
            with closing(self._read(self._file, checksum.size, end)) as chunks:
                for chunk in chunks:
                    left = limit - checksum.size
                    self._write(chunk[:left], output)
                    if checksum.size > asked:  # The server ignores ranges, so after a break too it is asked for all.
                        end = self._file.size
                    if len(chunk) > left:
                        return
            if checksum.size < end:  # A reply that states no length ends without an error when it is cut.
                raise self._file.arrived_damaged()

        with_backoff(attempt, position=lambda: checksum.size)

    def _write(self, chunk: bytes | memoryview, output: _Output) -> None:
        if self._stop.is_set():
            raise _StoppedError
        output.checksum.update(chunk)
        if output.checksum.size <= self._file.size:
            output.stream.write(chunk)
            output.stream.flush()  # The next read may stall, and this thread be left behind.
            self._meter.add(len(chunk))
            output.writeback.reached(output.checksum.size)
