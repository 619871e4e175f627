"""Images made of whole folders, written in the format of `docker save`.

The engines' images are gigabytes that already lie on this disk. A builder would copy them three times more.
"""

import hashlib
import io
import json
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO


@dataclass(frozen=True)
class Image:
    name: str
    layers: Sequence[Path]
    """Tar files, the lowest first."""
    environment: Mapping[str, str] = field(default_factory=dict)
    command: Sequence[str] = ()


def write(images: Sequence[Image], output: IO[bytes]) -> None:
    """Stream one archive, in which a layer that several images share appears once."""
    digests: dict[Path, str] = {}
    manifest: list[object] = []
    with tarfile.open(fileobj=output, mode="w|", bufsize=1 << 20) as archive:
        archive.copybufsize = 1 << 20  # type: ignore[attr-defined]
        for image in images:
            for layer in image.layers:
                if layer not in digests:
                    with layer.open("rb") as content:
                        digests[layer] = hashlib.file_digest(content, "sha256").hexdigest()
                    archive.add(layer, f"{digests[layer]}.tar")
            config = {
                "os": "linux",
                "architecture": "amd64",
                "config": {"Env": [f"{k}={v}" for k, v in image.environment.items()], "Cmd": list(image.command)},
                "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digests[layer]}" for layer in image.layers]},
            }
            config_name = f"config-{len(manifest)}.json"
            _add_json(archive, config_name, config)
            layer_names = [f"{digests[layer]}.tar" for layer in image.layers]
            manifest.append({"RepoTags": [image.name], "Config": config_name, "Layers": layer_names})
        _add_json(archive, "manifest.json", manifest)


def _add_json(archive: tarfile.TarFile, name: str, value: object) -> None:
    content = json.dumps(value).encode()
    entry = tarfile.TarInfo(name)
    entry.size = len(content)
    archive.addfile(entry, io.BytesIO(content))
