"""The models on disk.

    <root>/<key>/             a published model, with its manifest
    <root>/.partial/<key>/    a download under way, or one to be resumed
    <root>/.locks/<key>       held by the process that fills or repairs the model
    <root>/.refs/             what each branch or tag last meant

A folder appears by one rename, when all its files are checked. A damaged one is repaired file by file and keeps its
place, since other replicas may be serving from it.
"""

import errno
import logging
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import filterfalse
from pathlib import Path

from filelock import FileLock, Timeout

from textgen_runtime.config.weights import Inspection, ModelRequest, Reason, Stage, store_folder
from textgen_runtime.weights.conversion import convert
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile, readable_size
from textgen_runtime.weights.inspection import Contents, examine
from textgen_runtime.weights.manifest import MANIFEST, Manifest, Ref, Stamp
from textgen_runtime.weights.progress import Listener, Meter
from textgen_runtime.weights.sources import Source
from textgen_runtime.weights.transfer import checksum_of, transfer

log = logging.getLogger(__name__)

_MAKE_ROOM = "free some space, or use a larger volume"


class Store:
    def __init__(self, root: Path) -> None:
        self._root = root.absolute()

    def folder(self, request: ModelRequest, revision: str) -> Path:
        return self._root / store_folder(request, revision)

    def intact(self, request: ModelRequest, revision: str) -> Inspection | None:
        """The model's inspection, if it is stored and untouched. Takes no lock and writes nothing."""
        folder = self.folder(request, revision)
        with self._explained():
            manifest = Manifest.load(folder / MANIFEST)
            return manifest.inspection if manifest and not manifest.changed(folder) else None

    def fill(self, source: Source, request: ModelRequest, revision: str, listener: Listener) -> Inspection:
        """Downloads whatever is missing or damaged, and converts it if the engine needs that."""
        folder = self.folder(request, revision)
        partial = self._root / ".partial" / folder.name
        with self._explained(), self._locked(folder.name):
            manifest = Manifest.load(folder / MANIFEST)
            contents = Contents(manifest.inspection, manifest.files) if manifest else examine(source, request, revision)
            wanted = _damaged(folder, manifest.changed(folder) if manifest else contents.files, listener)
            if manifest and wanted and manifest.inspection.converted_bytes:  # The source has no such file to fetch.
                contents = examine(source, request, revision)
                wanted = contents.files
            if wanted:
                partial.mkdir(parents=True, exist_ok=True)
                in_place = contents.conversion.inputs if contents.conversion and source.folder else []
                downloads = [file for file in wanted if file not in in_place]
                self._check_room(partial, downloads, contents.inspection.converted_bytes)
                meter = Meter(listener, Stage.DOWNLOADING, sum(file.size for file in downloads))
                meter.add(0)
                transfer(source, revision, downloads, partial, meter)
            if conversion := contents.conversion:
                made = convert(conversion, source.folder or partial, partial, listener)
                for file in filter(conversion.replaces, contents.files):
                    (partial / file.path).unlink(missing_ok=True)
                contents = Contents(contents.inspection, [*filterfalse(conversion.replaces, contents.files), made])
                wanted = [*filterfalse(conversion.replaces, wanted), made]
            _publish(partial, folder, wanted, lambda place: _manifest(request, contents, place))
            return contents.inspection

    def remember(self, request: ModelRequest, revision: str) -> None:
        """Notes what the requested revision resolved to, for `remembered`."""
        if self.remembered(request) != revision:
            with suppress(OSError):  # A read-only store still serves.
                self._ref(request).parent.mkdir(exist_ok=True)
                Ref(revision=revision).save(self._ref(request))

    def remembered(self, request: ModelRequest) -> str | None:
        with self._explained():
            ref = Ref.load(self._ref(request))
            return ref.revision if ref and self.folder(request, ref.revision).is_dir() else None

    def _ref(self, request: ModelRequest) -> Path:
        return self._root / ".refs" / store_folder(request, request.revision or "")

    @contextmanager
    def _locked(self, key: str) -> Iterator[None]:
        # The kernel frees the lock when its holder dies, so none is ever stale.
        (self._root / ".locks").mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._root / ".locks" / key)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            log.warning("Waiting for another process that fetches this model")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def _check_room(self, partial: Path, files: Sequence[ModelFile], converted: int) -> None:
        stamps = (Stamp.of(partial / file.path) for file in files)
        needed = converted + sum(file.size for file in files) - sum(stamp.size for stamp in stamps if stamp)
        disk = shutil.disk_usage(partial)
        if disk.total and needed > disk.free:  # Some FUSE file systems report no size at all.
            message = f"{readable_size(needed)} are still to come and {self._root} has {readable_size(disk.free)} free"
            raise WeightsError(Reason.VOLUME_FULL, f"{message}: {_MAKE_ROOM}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                message = f"{self._root} is full ({error.strerror}): {_MAKE_ROOM}"
                raise WeightsError(Reason.VOLUME_FULL, message) from None
            message = f"cannot use {self._root} ({error}): make it a folder that user {os.getuid()} can write to"
            raise WeightsError(Reason.STORE_NOT_WRITABLE, message) from None


def _damaged(folder: Path, suspects: Sequence[ModelFile], listener: Listener) -> list[ModelFile]:
    """Hashes what is there: a copied or restored store has new stamps and the same bytes."""
    if not folder.is_dir():
        return list(suspects)
    meter = Meter(listener, Stage.VERIFYING, sum(file.size for file in suspects))
    damaged = [file for file in suspects if not _is_sound(folder / file.path, file, meter)]
    for file in damaged:
        log.warning("%s in the store is missing or damaged, and is fetched again", file.path)
    return damaged


def _is_sound(path: Path, file: ModelFile, meter: Meter) -> bool:
    if file.digest is None:  # Nothing but another download can vouch for it.
        return False
    try:
        with path.open("rb") as stream:
            return os.fstat(stream.fileno()).st_size == file.size and checksum_of(file, stream, meter).matches()
    except OSError:
        return False


def _manifest(request: ModelRequest, contents: Contents, folder: Path) -> Manifest:
    stamps = {file.path: Stamp.of(folder / file.path) for file in contents.files}
    return Manifest(uri=request.uri, inspection=contents.inspection, files=contents.files, stamps=stamps)


def _publish(partial: Path, folder: Path, files: Sequence[ModelFile], manifest: Callable[[Path], Manifest]) -> None:
    place = folder if folder.is_dir() else partial
    for file in files:
        target = place / file.path
        if place == folder:
            target.parent.mkdir(parents=True, exist_ok=True)
            (partial / file.path).replace(target)
        # The engine may run as another user, whatever the umask is here.
        target.chmod(0o644)
        for parent in Path(file.path).parents:
            _open_up(place / parent)
    manifest(place).save(place / MANIFEST)
    if place == partial:
        partial.rename(folder)
    shutil.rmtree(partial, ignore_errors=True)


def _open_up(folder: Path) -> None:
    mode = folder.stat().st_mode
    if mode & 0o755 != 0o755:
        folder.chmod(mode | 0o755)
