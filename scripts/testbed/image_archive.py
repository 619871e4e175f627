"""Image archives, written without a builder: from ready layers, or from what is new in an OCI layout."""

import hashlib
import io
import json
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_EPOCH = "1970-01-01T00:00:00Z"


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
            # Without a history buildah makes one up, dated now, and then no step of a build is ever cached.
            "created": _EPOCH,
            "history": [{"created": _EPOCH} for _ in digests],
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}" for digest in digests]},
        }
        with tarfile.open(path, "w") as archive:
            for layer, digest in zip(self.layers, digests, strict=True):
                archive.add(layer, digest)
            _add_json(archive, "config.json", config)
            _add_json(archive, "manifest.json", [{"RepoTags": [self.name], "Config": "config.json", "Layers": digests}])


def blob(digest: str) -> str:
    """Returns its path in an OCI layout, and in containerd's content store."""
    return f"blobs/{digest.replace(':', '/')}"


def tagged_entry(layout: Path) -> Mapping[str, Any]:
    """Earlier builds stay in the index, without their tag."""
    entries: list[dict[str, Any]] = json.loads((layout / "index.json").read_text())["manifests"]
    (entry,) = (each for each in entries if each.get("annotations"))
    return entry


def write_new_parts(layout: Path, entry: Mapping[str, Any], name: str, known_blobs: Path, path: Path) -> None:
    """Archive the image with this manifest, less the layers that containerd has: most of it, on a rebuild."""
    manifest = json.loads((layout / blob(entry["digest"])).read_text())
    new_layers = [layer for layer in manifest["layers"] if not (known_blobs / blob(layer["digest"])).exists()]
    with tarfile.open(path, "w") as archive:
        _add_json(archive, "oci-layout", {"imageLayoutVersion": "1.0.0"})
        for file in (blob(part["digest"]) for part in (entry, manifest["config"], *new_layers)):
            archive.add(layout / file, file)
        named = {**entry, "annotations": {"io.containerd.image.name": name}}
        _add_json(archive, "index.json", {"schemaVersion": 2, "manifests": [named]})


def _sha256(path: Path) -> str:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _add_json(archive: tarfile.TarFile, name: str, value: object) -> None:
    content = json.dumps(value).encode()
    entry = tarfile.TarInfo(name)
    entry.size = len(content)
    archive.addfile(entry, io.BytesIO(content))
