"""A file of a model, as a source lists it and as the store checks it."""

import hashlib
from typing import Literal

from pydantic import BaseModel, ConfigDict, NonNegativeInt, field_validator

from textgen_runtime.config.weights import Reason
from textgen_runtime.weights.errors import WeightsError


class ModelFile(BaseModel):
    model_config = ConfigDict(frozen=True)

    path: str
    size: NonNegativeInt
    algorithm: Literal["sha256", "git-blob"] = "sha256"
    digest: str | None = None
    """`None` where the source knows no hash: then only the size is checked."""

    @field_validator("path")
    @classmethod
    def _stays_in_its_folder(cls, path: str) -> str:
        # Checked here, so that no source and no manifest can forget to.
        if "\0" in path or any(part in ("", ".", "..") for part in path.split("/")):
            raise ValueError(f"the file name {path!r} does not stay in the model's folder")
        return path

    def arrived_damaged(self) -> WeightsError:
        message = f"{self.path} arrived with another size or hash than is listed: check the mirror or proxy in between"
        return WeightsError(Reason.CORRUPT_DOWNLOAD, message)


class Checksum:
    """Takes a file's bytes in order, and says whether they are the listed ones."""

    def __init__(self, file: ModelFile) -> None:
        self._file = file
        self.size = 0
        git = file.algorithm == "git-blob"
        self._hash = hashlib.sha1(b"blob %d\0" % file.size, usedforsecurity=False) if git else hashlib.sha256()

    def update(self, chunk: bytes) -> None:
        self._hash.update(chunk)
        self.size += len(chunk)

    def matches(self) -> bool:
        return self.size == self._file.size and self._file.digest in (None, self._hash.hexdigest())


def readable_size(size: int) -> str:
    for unit, factor in (("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10)):
        if size >= factor:
            return f"{size / factor:.1f}{unit}"
    return f"{size} bytes"
