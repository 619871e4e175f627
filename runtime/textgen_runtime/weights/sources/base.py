"""What a source does. Retrying, resuming, hashing and choosing files are the same for all, and are not its job."""

from collections.abc import Generator
from pathlib import Path
from typing import Protocol

from textgen_runtime.weights.files import ModelFile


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
