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

    def resolve(self) -> str:
        """A name for the requested revision that will always mean the same files."""

    def files(self, revision: str) -> list[ModelFile]:
        """Fails with `SourceChanged` where the source has only its present files, and those are others."""

    def read(self, revision: str, file: ModelFile, offset: int = 0) -> Generator[bytes, None, None]:
        """The file from `offset` on, in small chunks. Several threads call this at once."""
