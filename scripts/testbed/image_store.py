"""A node's images. Each is labelled with a hash of its inputs, so that it is loaded once and not once per start."""

import contextlib
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from testbed import image_archive, programs
from testbed.errors import SetupError
from testbed.image_archive import Image
from testbed.node import Node

_LABEL = "inputs"


@dataclass(frozen=True)
class ImageStore:
    node: Node

    def has(self, inputs: str) -> bool:
        return bool(self.node.run(*self._ctr("list", "--quiet", f'labels.{_LABEL}=="{inputs}"')).strip())

    def load(self, images: Sequence[Image]) -> None:
        for image in images:
            self._forget(image.name)
        command = self.node.command(*self._ctr("import", "-"))
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as importer:
            assert importer.stdin
            with contextlib.suppress(BrokenPipeError):  # ctr has said why on standard error.
                image_archive.write(images, importer.stdin)
        if importer.returncode:
            raise SetupError(f"containerd could not load {', '.join(image.name for image in images)}")

    def load_archive(self, name: str, archive: Path) -> None:
        self._forget(name)
        self.node.run(*self._ctr("import", archive))

    def record(self, name: str, inputs: str) -> None:
        """Mark a load as complete."""
        self.node.run(*self._ctr("label", self._stored_name(name) or name, f"{_LABEL}={inputs}"))

    def _forget(self, name: str) -> None:
        if self._stored_name(name):
            self.record(name, "none")

    def _stored_name(self, name: str) -> str | None:
        """containerd puts the default registry in front of a short name."""
        stored = self.node.run(*self._ctr("list", "--quiet")).split()
        return next((each for each in stored if each == name or each.endswith(f"/library/{name}")), None)

    def _ctr(self, *arguments: str | Path) -> list[str | Path]:
        return [programs.system() / "usr/bin/ctr", "--namespace=k8s.io", "images", *arguments]
