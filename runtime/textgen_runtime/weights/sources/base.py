"""What a source does. Retrying, resuming, hashing and choosing files are the same for all, and are not its job."""

from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.progress import Listener


class Source(Protocol):
    """Each method makes one attempt, never waits for ever, and fails with a `WeightsError`."""

    @property
    def folder(self) -> Path | None:
        """Where the files lie, if they can be used in place."""

    @property
    def server(self) -> str:
        """Tells apart the places that may have different models under one URI. It is empty for the usual one."""

    def resolve(self, known: str | None = None) -> str:
        """A name for the requested revision that will always mean the same files; `known`, if that is one."""

    def files(self, revision: str) -> list[ModelFile]:
        """Fails with `SourceChanged` where the source no longer has the files of this revision."""

    def read(
        self, revision: str, file: ModelFile, offset: int = 0, end: int | None = None
    ) -> Generator[bytes, None, None]:
        """The file from `offset` up to `end`, in small chunks. Several threads call this at once.

        Where a server ignores ranges, the chunks go on to the end of the file.
        """


@runtime_checkable
class PackedSource(Protocol):
    """What a source does besides, if its files come in archives and have no hashes of their own until unpacked."""

    def work_in(self, folder: Path, listener: Listener) -> None:
        """Gives it a folder that outlasts a kill, for the archives of one revision."""

    def unpacking_bytes(self, revision: str, files: Sequence[ModelFile]) -> int:
        """The most that this folder holds, beside the files themselves."""

    def deliver(self, revision: str, files: Sequence[ModelFile], folder: Path) -> list[ModelFile]:
        """Puts the checked files into `folder`, with retries, and returns them with their hashes."""
