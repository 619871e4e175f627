"""Where the records go: into the output as they come, into a file that is written whole, or to standard output."""

import hashlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from textgen_cli.batch import formats, parquet
from textgen_cli.batch.checkpoint import Checkpoint
from textgen_cli.batch.columns import Columns
from textgen_cli.batch.finished import Finished
from textgen_cli.batch.journal import Journal, edited, unknown
from textgen_cli.batch.rows import Source
from textgen_cli.batch.source import STANDARD_STREAM
from textgen_cli.batch.table import Table
from textgen_cli.console import UserError

_JSON_SUFFIXES = (".jsonl", ".ndjson")
_DELIMITERS = {".csv": ",", ".tsv": "\t"}


class Output:
    """A text file, which is its own journal."""

    def __init__(self, path: Path, form: formats.Format) -> None:
        self.path = self.journal_path = path
        self.name = str(path)
        self.format = form

    def resumes(self, found: Checkpoint | None) -> bool:
        return True

    def follow(self, journal: Journal) -> None:
        """Is called whenever more records are on disk."""

    def deliver(self, journal: Journal) -> None:
        """Is called when every row has its record."""


class _Exported(Output):
    """A workbook or a Parquet file. Neither can be appended to, so it is written from the journal at the end."""

    def __init__(
        self,
        path: Path,
        source: Source,
        columns: Columns,
        write: Callable[[BinaryIO, Finished], None],
        *,
        retry_failed: bool,
    ) -> None:
        super().__init__(path, formats.Results())
        self.journal_path = path.with_name(f"{path.name}.results")
        self._finished = Finished(source, columns, self.journal_path)
        self._write = write
        self._retry_failed = retry_failed

    def resumes(self, found: Checkpoint | None) -> bool:
        if not self._holds_something():
            # As with any output, removing it starts the batch again, unless only the failed rows are asked for.
            return self._retry_failed or not (found and found.delivered)
        if not found or not found.exports:
            raise unknown(self.path)
        if digest(self.path) not in found.exports:
            raise edited(self.path)
        return True

    def deliver(self, journal: Journal) -> None:
        state = journal.state
        if state.delivered and self._holds_something():
            return
        journal.commit()
        staged = self.path.with_name(f".{self.path.name}.new")
        try:
            with staged.open("wb") as file:
                self._write(file, self._finished)
                file.flush()
                os.fsync(file.fileno())
            present = [digest(self.path)] if self._holds_something() else []
            if present and present[0] not in state.exports:
                raise UserError(f"{self.path} was changed while the batch ran: move it away, and run the batch again")
            state.exports = [*present, digest(staged)]
            journal.commit()
            staged.replace(self.path)
        finally:
            staged.unlink(missing_ok=True)
        state.delivered = True

    def _holds_something(self) -> bool:
        return self.path.exists() and self.path.stat().st_size > 0


class _Piped(Output):
    """Standard output. Its journal is kept in the user's cache, and a resumed run prints it from its first row."""

    def __init__(self, key: str, form: formats.Format, *, retry_failed: bool) -> None:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "textgen" / "batches"
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            cause = f"cannot make {folder}, where a batch for standard output keeps its rows ({error.strerror})"
            raise UserError(f"{cause}: set XDG_CACHE_HOME to a folder that can be written") from None
        super().__init__(folder / f"{key}.jsonl", form)
        self.name = "Standard output"
        self._retry_failed = retry_failed
        self._printed = 0

    def resumes(self, found: Checkpoint | None) -> bool:
        return self._retry_failed or not (found and found.delivered)

    def follow(self, journal: Journal) -> None:
        try:
            with journal.current_path.open("rb") as file:
                file.seek(self._printed)
                while block := file.read(2**16):
                    self._printed += os.write(sys.stdout.fileno(), block)
                    file.seek(self._printed)
        except BrokenPipeError:  # The reader has had enough, as `head` does.
            journal.discard()
            raise

    def deliver(self, journal: Journal) -> None:
        journal.commit()
        self.follow(journal)
        journal.state.delivered = True
        if not journal.state.failed:
            journal.discard()


def check(path: Path, *, openai: bool) -> None:
    """Refuses an output that could never be written, before the input is read."""
    if path == STANDARD_STREAM:
        return
    suffix = path.suffix.lower()
    if suffix not in (*_JSON_SUFFIXES, *_DELIMITERS, ".xlsx", ".parquet"):
        raise UserError(f"{path}: the output's name must end in .jsonl, .csv, .tsv, .xlsx or .parquet, or be -")
    if openai and suffix not in _JSON_SUFFIXES:
        raise UserError(f"{path}: --format openai is JSON Lines, so the output's name must end in .jsonl")
    if not path.parent.is_dir():
        raise UserError(f"cannot write {path}: there is no folder {path.parent}. Make it first")
    if path.exists() and not path.is_file():
        raise UserError(f"cannot write {path}: it is not a plain file")
    if suffix == ".parquet":
        parquet.prepare()


def open_output(
    path: Path, source: Source, columns: Columns, rows: int, *, key: str, openai: bool, retry_failed: bool
) -> Output:
    """`key` tells this batch from any other that writes to standard output."""
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        from textgen_cli.batch.xlsx import writing as xlsx

        xlsx.require_room(rows, len(columns.all))
        return _Exported(path, source, columns, xlsx.write, retry_failed=retry_failed)
    if suffix == ".parquet":
        from textgen_cli.batch.parquet.writing import write

        return _Exported(path, source, columns, write, retry_failed=retry_failed)
    if suffix in _DELIMITERS:
        from_table = isinstance(source, Table) and source.opens_as_read
        return Output(path, formats.Table(columns, _DELIMITERS[suffix], from_table=from_table))
    form = formats.OpenAi() if openai else formats.JsonLines(columns)
    return _Piped(key, form, retry_failed=retry_failed) if path == STANDARD_STREAM else Output(path, form)


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
