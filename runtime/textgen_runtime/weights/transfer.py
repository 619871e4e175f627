"""Copies files from a source into a folder: several at once, hashed on the way, and from where the last try stopped.

A partial file is its own record of progress, so there is no moment at which a kill leaves a wrong one. What is already
there is hashed again, never trusted.
"""

import os
import queue
import threading
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

from textgen_runtime.protocol.weights import Stage
from textgen_runtime.weights.files import Checksum, ModelFile
from textgen_runtime.weights.progress import Listener, Meter
from textgen_runtime.weights.retry import with_backoff
from textgen_runtime.weights.sources import Source
from textgen_runtime.weights.writeback import Writeback

_THREADS = 8
_BLOCK = 2**20


def transfer(source: Source, revision: str, files: Sequence[ModelFile], folder: Path, listener: Listener) -> None:
    """Returns when all the files are whole and on disk, or raises the first error at once."""
    meter = Meter(listener, Stage.DOWNLOADING, sum(file.size for file in files))
    meter.add(0)
    waiting: queue.SimpleQueue[ModelFile] = queue.SimpleQueue()
    outcomes: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()
    stop = threading.Event()

    def work() -> None:
        while not stop.is_set():
            try:
                file = waiting.get_nowait()
            except queue.Empty:
                return
            try:
                _Download(source, revision, file, meter, stop).into(folder / file.path)
                outcomes.put(None)
            except Exception as error:
                outcomes.put(error)

    for file in sorted(files, key=lambda file: -file.size):
        waiting.put(file)
    try:
        # Not an executor, which would make Ctrl-C and the first error wait for every stalled read.
        for _ in range(min(_THREADS, len(files))):
            threading.Thread(target=work, daemon=True).start()
        for _ in files:
            if error := outcomes.get():
                raise error
    finally:
        stop.set()


def checksum_of(file: ModelFile, stream: BinaryIO, meter: Meter) -> Checksum:
    checksum = Checksum(file)
    while block := stream.read(_BLOCK):
        checksum.update(block)
        meter.add(len(block))
    return checksum


class _StoppedError(Exception):
    pass


class _Download:
    def __init__(self, source: Source, revision: str, file: ModelFile, meter: Meter, stop: threading.Event) -> None:
        self._source, self._revision, self._file, self._meter, self._stop = source, revision, file, meter, stop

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
        with_backoff(lambda: self._continue(stream, checksum), position=stream.tell)
        return checksum.matches()

    def _continue(self, stream: BinaryIO, checksum: Checksum) -> None:
        if self._stop.is_set():
            raise _StoppedError
        if checksum.size >= self._file.size:
            return
        writeback = Writeback(stream)
        with closing(self._source.read(self._revision, self._file, checksum.size)) as chunks:
            for chunk in chunks:
                if self._stop.is_set():
                    raise _StoppedError
                checksum.update(chunk)
                if checksum.size > self._file.size:
                    return
                stream.write(chunk)
                stream.flush()  # The next read may stall, and this thread be left behind.
                self._meter.add(len(chunk))
                writeback.reached(checksum.size)
        if checksum.size < self._file.size:  # A reply that states no length ends without an error when it is cut.
            raise self._file.arrived_damaged()
