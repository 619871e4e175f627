"""A file of a model, as a source lists it and as the store checks it."""

import hashlib
from typing import Literal

from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt, field_validator

from textgen_runtime.protocol.weights import Reason
from textgen_runtime.weights.errors import WeightsError


class ModelFile(BaseModel):
    model_config = ConfigDict(frozen=True)

    path: str
    size: NonNegativeInt
    algorithm: Literal["sha256", "git-blob", "etag"] = "sha256"
    digest: str | None = None
    """`None` where the source knows no hash: then only the size is checked."""
    part_size: PositiveInt | None = None
    """An ETag is the file's MD5 or, if it was uploaded in parts of this size, the MD5 of their MD5s."""

    @field_validator("path")
    @classmethod
    def _stays_in_its_folder(cls, path: str) -> str:
        # Checked here, so that no source and no manifest can forget to.
        if "\0" in path or any(part in ("", ".", "..") for part in path.split("/")):
            raise ValueError(f"the file name {path!r} does not stay in the model's folder")
        return path

    def arrived_damaged(self) -> WeightsError:
        message = f"{self.path} arrived with another size or hash than is listed: check the mirror or proxy in between"
        if self.algorithm == "etag":
            message += ", or if this server's ETags are no MD5 sums, set TEXTGEN_S3_ETAGS=opaque in model.env"
        return WeightsError(Reason.CORRUPT_DOWNLOAD, message)


class Checksum:
    """Takes a file's bytes in order, and says whether they are the listed ones."""

    def __init__(self, file: ModelFile) -> None:
        self._file = file
        self.size = 0
        self._hash = _hash_for(file)

    def update(self, chunk: bytes | memoryview) -> None:
        if self._file.digest is not None:
            self._hash.update(chunk)
        self.size += len(chunk)

    def matches(self) -> bool:
        return self.size == self._file.size and self._file.digest in (None, self._hash.hexdigest())


class _PartsHash:
    def __init__(self, part_size: int) -> None:
        self._part_size, self._filled = part_size, 0
        self._whole, self._part = hashlib.md5(usedforsecurity=False), hashlib.md5(usedforsecurity=False)

    def update(self, chunk: bytes | memoryview) -> None:
        rest = memoryview(chunk)
        while rest:
            if self._filled == self._part_size:
                self._whole.update(self._part.digest())
                self._part, self._filled = hashlib.md5(usedforsecurity=False), 0
            piece = rest[: self._part_size - self._filled]
            self._part.update(piece)
            self._filled += len(piece)
            rest = rest[len(piece) :]

    def hexdigest(self) -> str:
        whole = self._whole.copy()
        whole.update(self._part.digest())
        return whole.hexdigest()


def _hash_for(file: ModelFile) -> "hashlib._Hash | _PartsHash":
    match file.algorithm:
        case "sha256":
            return hashlib.sha256()
        case "git-blob":
            return hashlib.sha1(b"blob %d\0" % file.size, usedforsecurity=False)
        case "etag":
            return _PartsHash(file.part_size) if file.part_size else hashlib.md5(usedforsecurity=False)
