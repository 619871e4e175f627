"""An image made of ready layers, written in the format of `docker save`, for which no builder is needed."""

import hashlib
import io
import json
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Image:
    name: str
    layers: Sequence[Path]
    """Tar files, the lowest first."""
    environment: Mapping[str, str]
    command: Sequence[str] = ()

    def write(self, path: Path) -> None:
        digests = [_sha256(layer) for layer in self.layers]
        config = {
            "os": "linux",
            "architecture": "amd64",
            "config": {"Env": [f"{name}={value}" for name, value in self.environment.items()], "Cmd": self.command},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}" for digest in digests]},
        }
        with tarfile.open(path, "w") as archive:
            for layer, digest in zip(self.layers, digests, strict=True):
                archive.add(layer, digest)
            _add_json(archive, "config.json", config)
            _add_json(archive, "manifest.json", [{"RepoTags": [self.name], "Config": "config.json", "Layers": digests}])


def _sha256(path: Path) -> str:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _add_json(archive: tarfile.TarFile, name: str, value: object) -> None:
    content = json.dumps(value).encode()
    entry = tarfile.TarInfo(name)
    entry.size = len(content)
    archive.addfile(entry, io.BytesIO(content))
