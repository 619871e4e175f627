"""The output file, and the checkpoint beside it that says how much of it counts.

Records are appended in input order. The checkpoint is replaced only after the bytes that it counts are on disk, and a
resumed run cuts off whatever follows them, so no row is lost or doubled wherever a kill falls. A retry of the failures
writes the whole output anew under another name, with the same checkpoint, and takes the output's place at the end.
"""

import fcntl
import os
import zlib
from pathlib import Path
from typing import BinaryIO, Literal, Self

import msgspec
from msgspec import Struct

from textgen_cli.console import UserError


class Fingerprint(Struct, frozen=True):
    """All that decides what the rows are. Each field is named for the message that says it has changed."""

    input: str
    template: str | None
    preset: str | None
    encoding: str | None


class Checkpoint(Struct):
    version: Literal[1]
    fingerprint: Fingerprint
    retrying: bool = False
    closed: bool = False
    """The run ended in order, so any bytes past `size` are someone else's."""
    rows: int = 0
    failed: int = 0
    size: int = 0
    crc32: int = 0


class Output:
    _file: BinaryIO

    def __init__(self, path: Path, fingerprint: Fingerprint, header: bytes) -> None:
        self.path = path
        self._header = header
        self._checkpoint_path = path.with_name(f"{path.name}.checkpoint")
        self._retry_path = path.with_name(f"{path.name}.retry")
        self._lock_path = path.with_name(f".{path.name}.lock")
        self.state = Checkpoint(1, fingerprint)

    def __enter__(self) -> Self:
        self._lock = self._lock_path.open("wb")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise UserError(f"another batch is writing {self.path}") from None
        try:
            self._resume()
        except BaseException:
            self._unlock()
            raise
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None or not issubclass(kind, OSError):  # after a failed write, the last checkpoint stands
                self.state.closed = True
                self.commit()
        finally:
            self._unlock()
        self._file.close()

    def append(self, record: bytes, *, failed: bool) -> None:
        self._write(record)
        self.state.rows += 1
        self.state.failed += failed

    def commit(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())
        self._save()

    def begin_retry(self) -> None:
        self.commit()
        self._file.close()
        self.state = Checkpoint(1, self.state.fingerprint, retrying=True)
        self._open()

    def end_retry(self) -> None:
        self.commit()
        self._retry_path.replace(self.path)
        self.state.retrying = False
        self._save()

    def _resume(self) -> None:
        if self.path.exists() and self._checkpoint_path.exists():
            self._load()
        elif self.path.exists() and self.path.stat().st_size:
            raise UserError(f"{self.path} exists, and has no checkpoint to resume from: remove it, or write elsewhere")
        if self.state.retrying and self.state.size and not self._retry_path.exists():
            self.state.retrying = False  # killed between the rename and the checkpoint
        self._open()

    def _load(self) -> None:
        restart = f"remove {self.path} to start again"
        try:
            found = msgspec.json.decode(self._checkpoint_path.read_bytes(), type=Checkpoint)
        except msgspec.DecodeError as error:
            raise UserError(
                f"{self._checkpoint_path} is damaged or from a newer textgen ({error}): {restart}"
            ) from None
        if found.closed and not found.retrying and self.path.stat().st_size != found.size:
            raise _edited(self.path)
        if not found.rows and not found.retrying:
            return  # that run did nothing, perhaps because of the very setting that has now changed
        for name in Fingerprint.__struct_fields__:
            if getattr(found.fingerprint, name) != getattr(self.state.fingerprint, name):
                raise UserError(f"the {name} has changed since {self.path} was begun: put it back, or {restart}")
        self.state = found

    def _open(self) -> None:
        state = self.state
        target = self._retry_path if state.retrying else self.path
        if state.size and _crc32(target, state.size) != state.crc32:
            raise _edited(target)
        state.closed = False
        self._save()
        self._file = target.open("ab")
        self._file.truncate(state.size)
        if not state.size:
            self._write(self._header)

    def _write(self, data: bytes) -> None:
        self._file.write(data)
        self.state.size += len(data)
        self.state.crc32 = zlib.crc32(data, self.state.crc32)

    def _save(self) -> None:
        staged = self._checkpoint_path.with_suffix(".new")
        with staged.open("wb") as file:
            file.write(msgspec.json.encode(self.state))
            file.flush()
            os.fsync(file.fileno())
        staged.replace(self._checkpoint_path)

    def _unlock(self) -> None:
        self._lock_path.unlink(missing_ok=True)
        self._lock.close()


def _edited(path: Path) -> UserError:
    return UserError(f"{path} was edited after the batch wrote it: write elsewhere, or remove it to start again")


def _crc32(path: Path, size: int) -> int | None:
    """Of the first bytes; None if there are fewer."""
    crc = 0
    with path.open("rb") as file:
        while size:
            if not (block := file.read(min(size, 2**20))):
                return None
            crc, size = zlib.crc32(block, crc), size - len(block)
    return crc
