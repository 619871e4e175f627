"""The record that makes a folder a stored model: its files, their hashes, and how they looked when last checked."""

import os
import uuid
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from textgen_runtime.protocol.weights import Inspection, ModelRequest
from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.permissions import make_readable

MANIFEST = ".textgen-manifest.json"


class Stamp(BaseModel):
    """Changes with any write to a file. A program can put the modification time back, but not the change time."""

    size: int
    modified_ns: int
    changed_ns: int

    @classmethod
    def of(cls, path: Path) -> Self | None:
        try:
            stat = path.stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return cls(size=stat.st_size, modified_ns=stat.st_mtime_ns, changed_ns=stat.st_ctime_ns)


class Record(BaseModel):
    @classmethod
    def load(cls, path: Path) -> Self | None:
        """`None` if it is absent, damaged or of another version: all that it says can be learned again."""
        try:
            return cls.model_validate_json(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValidationError):
            return None

    def save(self, path: Path) -> None:
        draft = path.with_name(f".{uuid.uuid4().hex}.draft")
        try:
            with draft.open("w", encoding="utf-8") as stream:
                stream.write(self.model_dump_json(indent=1))
                stream.flush()
                os.fsync(stream.fileno())
            make_readable(draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


class Manifest(Record):
    version: Literal[1] = 1
    uri: str
    inspection: Inspection
    files: list[ModelFile]
    stamps: dict[str, Stamp | None]
    mirror: str | None = None
    """The `model.endpoint` that gave the hashes. Any server can claim a commit, so they count only for its users."""

    @classmethod
    def current(cls, folder: Path, request: ModelRequest) -> Self | None:
        """A folder's manifest. `None` also for another mirror's, and where release 0.1.0 left out needed files."""
        manifest = cls.load(folder / MANIFEST)
        if manifest is None or manifest.mirror not in (None, mirror_of(request)):
            return None
        if manifest.inspection.profile:
            return manifest
        names = {file.path for file in manifest.files}
        lacks_files = "modules.json" in names or ("tekken.json" in names and "tokenizer.json" not in names)
        return None if lacks_files else manifest

    def changed(self, folder: Path) -> list[ModelFile]:
        """The files that may be damaged. Reads none of them."""
        stamps = ((file, Stamp.of(folder / file.path)) for file in self.files)
        return [file for file, stamp in stamps if stamp is None or stamp != self.stamps.get(file.path)]


def mirror_of(request: ModelRequest) -> str | None:
    return request.endpoint and request.endpoint.rpartition("@")[2].rstrip("/")  # without any password


class Ref(Record):
    """What a branch or tag meant when it was last fetched."""

    version: Literal[1] = 1
    revision: str
