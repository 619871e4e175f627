"""A folder as a hub sees it: files with git blob ids, LFS digests for weights, and a commit."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

_LFS_SUFFIXES = {".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".onnx", ".h5", ".msgpack", ".model"}


@dataclass(frozen=True)
class File:
    name: str
    path: Path
    size: int
    blob_id: str
    lfs: Mapping[str, str | int] | None

    @classmethod
    def read(cls, folder: Path, path: Path) -> "File":
        name, size = path.relative_to(folder).as_posix(), path.stat().st_size
        if path.suffix not in _LFS_SUFFIXES:
            return cls(name, path, size, _blob_id(path.read_bytes()), None)
        with path.open("rb") as content:
            sha256 = hashlib.file_digest(content, "sha256").hexdigest()
        # Git holds only a pointer to a large file, so the blob id says nothing about its bytes.
        pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {size}\n".encode()
        return cls(name, path, size, _blob_id(pointer), {"oid": sha256, "size": size, "pointerSize": len(pointer)})

    @property
    def etag(self) -> str:
        return str(self.lfs["oid"]) if self.lfs else self.blob_id


@dataclass(frozen=True)
class Commit:
    """Hashes are taken once and bytes are read when asked for: edit a file later to serve a damaged one."""

    sha: str
    files: Mapping[str, File]

    @classmethod
    def read(cls, folder: Path) -> "Commit":
        files = [File.read(folder, path) for path in sorted(folder.rglob("*")) if path.is_file()]
        listing = "".join(f"{file.blob_id} {file.name}\n" for file in files)
        return cls(_blob_id(listing.encode()), {file.name: file for file in files})

    def tree(self, under: str, recursive: bool) -> list[dict[str, object]]:
        entries: dict[str, dict[str, object]] = {}
        for name, file in self.files.items():
            for parent in map(str, Path(name).parents[:-1]):
                entries[parent] = {"type": "directory", "path": parent, "size": 0, "oid": _blob_id(parent.encode())}
            entries[name] = {"type": "file", "path": name, "size": file.size, "oid": file.blob_id}
            if file.lfs:
                entries[name]["lfs"] = file.lfs
        return [
            entry
            for name, entry in entries.items()
            if Path(under) in (Path(name).parents if recursive else [Path(name).parent])
        ]


def _blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()
