"""A model in a registry. Its revision is the digest of its manifest, which names every layer by its own.

A raw layer is one file. A plain archive is listed by hopping from header to header. A compressed one has to be read
through, so inspection streams it and keeps its few small documents, and a fetch unpacks it at once.
"""

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple, cast

from textgen_runtime.protocol.weights import ModelRequest, Reason, Stage
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.progress import Listener, Meter
from textgen_runtime.weights.reading import LARGEST_DOCUMENT
from textgen_runtime.weights.selection import may_be_needed
from textgen_runtime.weights.sources.oci.archives import Archive, Member, clean_path
from textgen_runtime.weights.sources.oci.layers import Layer, Packing, layers_of
from textgen_runtime.weights.sources.oci.reference import Reference, is_digest
from textgen_runtime.weights.sources.oci.registry import Registry
from textgen_runtime.weights.sources.oci.remote_blob import RemoteBlob
from textgen_runtime.weights.sources.oci.staging import Staging
from textgen_runtime.weights.transfer import transfer

_DOCUMENTS = re.compile(r"(.*/)?(config|tokenizer_config|.*\.index)\.json")
_KEPT_BYTES = 2 * LARGEST_DOCUMENT
_HEADER_SPAN, _STREAM_SPAN = 2**18, 128 * 2**20


class _Location(NamedTuple):
    """Where a file of the model lies."""

    layer: Layer
    member: Member


class Oci:
    folder = None

    def __init__(self, request: ModelRequest) -> None:
        self._reference = Reference.of(request)
        self._registry = Registry(self._reference, request.endpoint)
        self.server = self._registry.server
        self._config_file = request.format.config_file
        self._manifests: dict[str, bytes] = {}
        self._members: dict[Layer, list[Member]] = {}
        self._documents: dict[_Location, bytes] = {}
        self._workspace: tuple[Path, Listener] | None = None
        self._staging: Staging | None = None

    def resolve(self, known: str | None = None) -> str:
        version = self._reference.version
        if is_digest(version):
            return version
        digest, self._manifests[digest] = self._registry.manifest(version)
        return digest

    def files(self, revision: str) -> list[ModelFile]:
        locations = self._locations(revision)
        for path, (_, member) in locations.items():
            if member.kind == "link" and may_be_needed(path):
                message = f"{path} is a link or a sparse file: pack the file itself, as `cp -L` copies it"
                raise WeightsError(Reason.UNUSABLE_MODEL, message)
        if not locations:
            message = "it holds no model: name a ModelPack artifact, or an image that has the model in /models"
            raise WeightsError(Reason.UNUSABLE_MODEL, message)
        files = ((path, member) for path, (_, member) in locations.items() if member.kind == "file")
        return [ModelFile(path=path, size=member.size, digest=member.sha256) for path, member in files]

    def read(
        self, revision: str, file: ModelFile, offset: int = 0, end: int | None = None
    ) -> Generator[bytes, None, None]:
        location = self._locations(revision)[file.path]
        if location.layer.packing is Packing.RAW:
            yield from self._registry.read(file, offset, end)
            return
        position = 0
        for block in self._content(location):
            if piece := block[max(0, offset - position) : None if end is None else max(0, end - position)]:
                yield piece
            position += len(block)

    def work_in(self, folder: Path, listener: Listener) -> None:
        self._workspace = folder, listener

    def unpacking_bytes(self, revision: str, files: Sequence[ModelFile]) -> int:
        locations = self._locations(revision)
        served = {locations[file.path] for file in files}
        compressed = {each for each in self._layers(revision) if each.is_compressed}
        unpacked = compressed | {each.layer for each in served if each.layer.packing is not Packing.RAW}
        staged = (_Location(layer, each) for layer in unpacked for each in self._members[layer] if each.may_be_served)
        surplus = sum(each.member.size for each in staged if each not in served or each.member.size <= LARGEST_DOCUMENT)
        return surplus + max((layer.size for layer in (*compressed, *self._archives_for(revision, files))), default=0)

    def deliver(self, revision: str, files: Sequence[ModelFile], folder: Path) -> list[ModelFile]:
        locations, staging = self._locations(revision), self._staged(revision)
        assert staging
        delivered = [file for file in files if locations[file.path].layer.packing is Packing.RAW]
        transfer(self._registry.read, delivered, folder, staging.meter)
        holding = {locations[file.path].layer for file in files}
        for layer in self._archives_for(revision, files):
            if _as_listed(staging.members(layer, unpack=layer in holding)) != _as_listed(self._members[layer]):
                raise layer.blob.arrived_damaged()
        for file in files:
            layer, member = locations[file.path]
            if layer.packing is not Packing.RAW:
                digest = staging.deliver(layer, member, folder / file.path)
                delivered.append(ModelFile(path=file.path, size=file.size, digest=digest))
        staging.meter.finish()
        return delivered

    def _archives_for(self, revision: str, files: Sequence[ModelFile]) -> list[Layer]:
        """Returns the archives that must be downloaded and hashed before these files are known to be the model's.

        No digest covers a listing by ranges, so a forged one could hide a file, a newer copy or a removal. Only an
        archive that lists just the one file which the manifest names for it can be left out.
        """
        locations = self._locations(revision)
        holding = {locations[file.path].layer for file in files}
        return [
            layer
            for layer in self._layers(revision)
            if layer.packing is not Packing.RAW and (layer in holding or not _is_as_named(layer, self._members[layer]))
        ]

    def _layers(self, revision: str) -> list[Layer]:
        def manifest_of(digest: str) -> bytes:
            if digest not in self._manifests:
                self._manifests[digest] = self._registry.manifest(digest)[1]
            return self._manifests[digest]

        with self._registry.explained():
            return layers_of(revision, manifest_of)

    def _locations(self, revision: str) -> dict[str, _Location]:
        """Lays the layers over each other, and returns what is then in the model's folder."""
        locations: dict[str, _Location] = {}
        for layer in self._layers(revision):
            if layer not in self._members:
                self._members[layer] = self._list(revision, layer)
            members = self._members[layer]
            for hidden in (each.path for each in members if each.kind == "removal"):
                locations = {path: each for path, each in locations.items() if not _is_within(path, hidden)}
            locations |= {each.path: _Location(layer, each) for each in members if each.kind != "removal" and each.path}
        # Tools differ in whether they keep the name of the folder that they packed.
        config = self._config_file
        folders = [path.removesuffix(config) for path in locations if f"/{path}".endswith(f"/{config}")]
        tops = [
            folder for folder in folders if not any(folder != other and folder.startswith(other) for other in folders)
        ]
        top = tops[0] if len(tops) == 1 else ""
        return {path.removeprefix(top): each for path, each in locations.items() if path.startswith(top)}

    def _list(self, revision: str, layer: Layer) -> list[Member]:
        if layer.packing is Packing.RAW:
            return [Member(path=clean_path(layer.path or ""), size=layer.size, sha256=layer.sha256)]
        if layer.is_compressed and (staging := self._staged(revision)):
            return staging.members(layer)
        members = []
        with self._opened(layer) as archive:
            for member in archive.members():
                members.append(member)
                room = min(LARGEST_DOCUMENT, _KEPT_BYTES - sum(map(len, self._documents.values())))
                if member.kind == "file" and _DOCUMENTS.fullmatch(member.path) and member.size <= room:
                    self._documents[_Location(layer, member)] = b"".join(archive.content(member))
        return members

    def _content(self, location: _Location) -> Iterator[bytes]:
        if location in self._documents:
            yield self._documents[location]
        elif self._staging and location.member.sha256 and (staged := self._staging.sound_copy(*location)):
            yield staged
        else:
            with self._opened(location.layer) as archive:
                yield from archive.content(location.member)

    @contextmanager
    def _opened(self, layer: Layer) -> Iterator[Archive]:
        span = _STREAM_SPAN if layer.is_compressed else _HEADER_SPAN
        with RemoteBlob(self._registry.read, layer.blob, span) as blob:
            yield Archive(layer, cast(IO[bytes], blob))

    def _staged(self, revision: str) -> Staging | None:
        if self._workspace and not self._staging:
            folder, listener = self._workspace
            meter = Meter(listener, Stage.DOWNLOADING, sum(layer.size for layer in self._layers(revision)))
            self._staging = Staging(folder, self._registry.read, meter)
        return self._staging


def _is_as_named(layer: Layer, members: list[Member]) -> bool:
    named = clean_path(layer.path or "")
    return bool(named) and [(each.kind, each.path) for each in members] == [("file", named)]


def _as_listed(members: list[Member]) -> list[Member]:
    """The members without the hashes that only unpacking gives."""
    return [member.model_copy(update={"sha256": None}) for member in members]


def _is_within(path: str, folder: str) -> bool:
    return not folder or path == folder or path.startswith(f"{folder}/")
