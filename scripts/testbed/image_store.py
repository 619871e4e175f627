"""A node's images. Each is labelled with a hash of its inputs, so that it is loaded once and not once per start."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from testbed.errors import SetupError
from testbed.image_archive import Image, blob, tagged_entry, write_new_parts
from testbed.node import Node


@dataclass(frozen=True)
class ImageStore:
    node: Node

    def has(self, inputs: str) -> bool:
        return bool(self._ctr("list", "--quiet", f'labels.inputs=="{inputs}"').strip())

    @contextlib.contextmanager
    def replacing(self, name: str, inputs: str) -> Iterator[None]:
        """An image counts as made from `inputs` only once the block that loads it has ended well."""
        self._label(name, "none")
        yield
        self._label(name, inputs)

    def load(self, image: Image) -> None:
        with self._inbox() as archive:
            image.write(archive)

    def load_layout(self, name: str, layout: Path) -> None:
        with self._inbox() as archive:
            write_new_parts(layout, tagged_entry(layout), _in_full(name), self._content, archive)

    def copy(self, name: str, source: "ImageStore") -> None:
        if (found := source._needed_manifest(name)) != self._manifest(name):
            media_type, digest = found
            entry = {"mediaType": media_type, "digest": digest, "size": (source._content / blob(digest)).stat().st_size}
            with self._inbox() as archive:
                write_new_parts(source._content, entry, _in_full(name), self._content, archive)

    def manifest(self, name: str) -> dict[str, Any]:
        return dict(json.loads(self.read(self._needed_manifest(name)[1])))

    def read(self, digest: str) -> bytes:
        return (self._content / blob(digest)).read_bytes()

    def remove(self, name: str) -> None:
        """Removes the image if it is there, under each of the names that a pull gives it."""
        if found := self._manifest(name):
            self._ctr("remove", *self._ctr("list", "--quiet", f'target.digest=="{found[1]}"').split())

    def layer_holding(self, file: str) -> Path:
        """The folder of the unpacked layer that holds this file."""
        for layer in self.node.images.glob("io.containerd.snapshotter.v1.overlayfs/snapshots/*/fs"):
            if (layer / file).exists():
                return layer
        raise SetupError(f"containerd has unpacked no layer that holds {file} under {self.node.images}")

    @property
    def _content(self) -> Path:
        return self.node.images / "io.containerd.content.v1.content"

    def _needed_manifest(self, name: str) -> list[str]:
        if not (found := self._manifest(name)):
            raise SetupError(f"the test cluster has no image {name}: load it with `make cluster-up`")
        return found

    def _manifest(self, name: str) -> list[str]:
        """Returns the media type and the digest of an image's manifest, or nothing if there is no such image."""
        _, *rows = self._ctr("list", f'name=="{_in_full(name)}"').splitlines()
        return rows[0].split()[1:3] if rows else []

    @contextlib.contextmanager
    def _inbox(self) -> Iterator[Path]:
        """A path to write an archive to. It is loaded when the block ends."""
        archive = self.node.state / "image.tar"
        try:
            yield archive
            self._ctr("import", archive)
        finally:
            archive.unlink(missing_ok=True)

    def _label(self, name: str, inputs: str) -> None:
        if _in_full(name) in self._ctr("list", "--quiet").split():
            self._ctr("label", _in_full(name), f"inputs={inputs}")

    def _ctr(self, *arguments: str | Path) -> str:
        return self.node.ctr("images", *arguments)


def _in_full(name: str) -> str:
    """The name under which the kubelet looks for an image."""
    return name if "/" in name else f"docker.io/library/{name}"
