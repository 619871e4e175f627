"""The file that records are appended to, and the checkpoint beside it that says how much of it counts.

Records are appended in input order. The checkpoint is replaced only after the bytes that it counts are on disk, and a
resumed run cuts off whatever follows them, so no row is lost or doubled wherever a kill falls. A retry of the failures
writes the whole file anew under another name, with the same checkpoint, and takes the file's place at the end.
"""

import fcntl
import os
import zlib
from pathlib import Path
from typing import BinaryIO, Protocol, Self

import msgspec
from msgspec import structs

from textgen_cli.batch.checkpoint import LIMITS, Checkpoint, Fingerprint
from textgen_cli.batch.rows import Result
from textgen_cli.console import UserError


class Keeper(Protocol):
    """What a journal needs to know of the output that it is kept for."""

    path: Path
    """The checkpoint and the lock are named after this."""
    journal_path: Path

    def resumes(self, found: Checkpoint | None) -> bool:
        """Says whether to go on from what was found. Raises if either answer would overwrite someone's file."""


class Journal:
    _file: BinaryIO

    def __init__(self, keeper: Keeper, fingerprint: Fingerprint, header: bytes, *, retry_failed: bool) -> None:
        self.path = keeper.journal_path
        self._keeper, self._header, self._retry_failed = keeper, header, retry_failed
        output = keeper.path
        self._checkpoint_path = output.with_name(f"{output.name}.checkpoint")
        self._retry_path = output.with_name(f"{output.name}.retry")
        self._lock_path = output.with_name(f".{output.name}.lock")
        self._discarded = False
        self.state = Checkpoint(2, fingerprint)

    def __enter__(self) -> Self:
        try:
            self._lock = self._lock_path.open("wb")
        except OSError as error:
            raise UserError(f"cannot write in {self._lock_path.parent}: {error.strerror}") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise UserError(f"another batch is writing {self._keeper.path}") from None
        try:
            self._resume()
        except BaseException:
            self._unlock()
            raise
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            # After a failed write, the last checkpoint stands.
            if not (self._discarded or self._file.closed) and (kind is None or not issubclass(kind, OSError)):
                self.state.closed = True
                self.commit()
        finally:
            self._unlock()
        self._file.close()

    @property
    def current_path(self) -> Path:
        return self._retry_path if self.state.retrying else self.path

    def append(self, record: bytes, result: Result | None) -> None:
        """The result is None for a record that a retry only copies."""
        self._write(record)
        self.state.rows += 1
        self.state.delivered = False
        if result:
            self.state.failed += result.error is not None
            self.state.tally.add(result)

    def commit(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())
        self._save()

    def begin_retry(self) -> None:
        self.commit()
        self._file.close()
        before = self.state
        self.state = Checkpoint(
            2,
            before.fingerprint,
            retrying=True,
            retry_rows=before.rows,
            tally=structs.replace(before.tally, causes={}),
            untallied=before.untallied,
            exports=before.exports,
        )
        self._open()

    def end_retry(self) -> None:
        self.commit()
        self._retry_path.replace(self.path)
        self.state.retrying = False
        self._save()

    def discard(self) -> None:
        """Removes the files. Records that are still on their way are taken, and go nowhere."""
        self._discarded = True
        for path in (self.path, self._retry_path, self._checkpoint_path):
            path.unlink(missing_ok=True)

    def _resume(self) -> None:
        found = self._load() if self.path.exists() and self._checkpoint_path.exists() else None
        if not found and self.path.exists() and self.path.stat().st_size:
            raise unknown(self.path)
        if self._keeper.resumes(found) and found:
            self._adopt(found)
        if self.state.retrying and self.state.size and not self._retry_path.exists():
            self.state.retrying = False  # killed between the rename and the checkpoint
        self._open()

    def _load(self) -> Checkpoint:
        try:
            return msgspec.json.decode(self._checkpoint_path.read_bytes(), type=Checkpoint)
        except msgspec.DecodeError as error:
            cause = f"{self._checkpoint_path} is damaged or from a newer textgen ({error})"
            raise UserError(f"{cause}: {self._restart()}") from None

    def _adopt(self, found: Checkpoint) -> None:
        if found.closed and not found.retrying and self.path.stat().st_size != found.size:
            raise edited(self.path)
        if not found.rows and not found.retrying:
            return  # that run did nothing, perhaps because of the very setting that has now changed
        now = self.state.fingerprint
        for name in found.changes(now):
            if name not in LIMITS or not self._retry_failed:
                retry = "add --retry-failed to use it for the failed and remaining rows, " if name in LIMITS else ""
                cause = f"{name} has changed since {self._keeper.path} was begun"
                raise UserError(f"{cause}: put it back, {retry}or {self._restart()}")
        self.state = structs.replace(
            found,
            version=2,
            fingerprint=structs.replace(now, model=now.model or found.fingerprint.model),
            untallied=found.rows if found.version == 1 else found.untallied,
        )

    def _restart(self) -> str:
        files = [str(path) for path in dict.fromkeys((self._keeper.path, self.path)) if path.exists()]
        return f"remove {' and '.join(files)} to start again"

    def _open(self) -> None:
        state = self.state
        target = self.current_path
        if state.size and _crc32(target, state.size) != state.crc32:
            raise edited(target)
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


def unknown(path: Path) -> UserError:
    return UserError(f"{path} exists, and has no checkpoint to resume from: remove it, or write elsewhere")


def edited(path: Path) -> UserError:
    return UserError(f"{path} was edited after the batch wrote it: write elsewhere, or remove it to start again")


def _crc32(path: Path, size: int) -> int | None:
    """Returns the checksum of the first `size` bytes, or None if the file has fewer."""
    crc = 0
    with path.open("rb") as file:
        while size:
            if not (block := file.read(min(size, 2**20))):
                return None
            crc, size = zlib.crc32(block, crc), size - len(block)
    return crc
