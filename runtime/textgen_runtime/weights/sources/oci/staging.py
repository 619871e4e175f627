"""Downloads archived layers and unpacks them, one at a time, so the disk needs room for only one beside the model.

A layer is checked against its digest before it is opened. Its files are written under numbers and never under the names
that it gives them. An index that is written last says that the layer is done, and holds each file's hash.
"""

import os
import shutil
from pathlib import Path
from typing import Literal

from textgen_runtime.protocol.weights import Reason
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.manifest import Record
from textgen_runtime.weights.progress import Meter
from textgen_runtime.weights.reading import LARGEST_DOCUMENT, Read
from textgen_runtime.weights.sources.oci.archives import Archive, Member
from textgen_runtime.weights.sources.oci.layers import Layer
from textgen_runtime.weights.transfer import checksum_of, transfer
from textgen_runtime.weights.writeback import write_file

_INDEX = "index.json"


class _Index(Record):
    version: Literal[1] = 1
    members: list[Member]


class Staging:
    def __init__(self, folder: Path, read: Read, meter: Meter) -> None:
        self._folder, self._read, self.meter = folder, read, meter
        self._counted: set[Layer] = set()

    def path(self, layer: Layer, member: Member) -> Path:
        return self._folder / layer.sha256 / str(member.offset)

    def sound_copy(self, layer: Layer, member: Member) -> bytes | None:
        """Returns a small member's bytes, if they are here and undamaged."""
        path = self.path(layer, member)
        return path.read_bytes() if member.size <= LARGEST_DOCUMENT and _is_sound(path, member) else None

    def members(self, layer: Layer, *, unpack: bool = True) -> list[Member]:
        """Returns the layer's members, after checking it and unpacking it unless an earlier try has."""
        folder = self._folder / layer.sha256
        if index := _Index.load(folder / _INDEX):
            self.meter.add(0 if layer in self._counted else layer.size)
        else:
            self.meter.add(-layer.size if layer in self._counted else 0)
            transfer(self._read, [layer.blob], folder, self.meter)
            with (folder / layer.name).open("rb") as blob:
                archive = Archive(layer, blob)
                members = (self._unpacked(layer, archive, each) if unpack else each for each in archive.members())
                index = _Index(members=list(members))
            index.save(folder / _INDEX)
        (folder / layer.name).unlink(missing_ok=True)
        self._counted.add(layer)
        return index.members

    def deliver(self, layer: Layer, listed: Member, target: Path) -> str:
        """Puts the member at `target`, and returns its SHA-256. The checked layer must hold it as it was listed."""
        target.parent.mkdir(parents=True, exist_ok=True)
        for _ in range(2):
            same = (each for each in self.members(layer) if each.model_copy(update={"sha256": listed.sha256}) == listed)
            member = next(same, None)
            if member and member.sha256:
                staged = self.path(layer, member)
                if staged.exists():
                    # A resumed fetch reads the small files again, to learn what the model is.
                    (_copy if member.size <= LARGEST_DOCUMENT else Path.replace)(staged, target)
                if _is_sound(target, member):
                    return member.sha256
            (self._folder / layer.sha256 / _INDEX).unlink(missing_ok=True)
        message = f"{target.name} does not read back as {layer.name} holds it: check the disk, and any mirror or proxy"
        raise WeightsError(Reason.CORRUPT_DOWNLOAD, message)

    def _unpacked(self, layer: Layer, archive: Archive, member: Member) -> Member:
        if not member.may_be_served:
            return member
        return member.model_copy(update={"sha256": write_file(self.path(layer, member), archive.content(member))})


def _copy(origin: Path, target: Path) -> None:
    shutil.copyfile(origin, target)
    with target.open("r+b") as stream:
        os.fsync(stream.fileno())


def _is_sound(path: Path, member: Member) -> bool:
    file = ModelFile(path=member.path, size=member.size, digest=member.sha256)
    try:
        with path.open("rb") as stream:
            return checksum_of(file, stream).matches()
    except FileNotFoundError:
        return False
