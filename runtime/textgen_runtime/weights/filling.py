"""Puts a model into the store, or repairs it there.

A folder appears by one rename, when all its files are checked. A damaged one is repaired file by file and keeps its
place, since other replicas may be serving from it.
"""

import functools
import logging
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import filterfalse
from pathlib import Path

from filelock import FileLock, Timeout

from textgen_crds.quantity import format_bytes
from textgen_runtime.protocol.weights import Inspection, ModelRequest, Reason, Stage
from textgen_runtime.weights.conversion.planning import OUTPUTS
from textgen_runtime.weights.conversion.running import convert
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.inspection import Contents, examine
from textgen_runtime.weights.manifest import MANIFEST, Manifest, Stamp, mirror_of
from textgen_runtime.weights.permissions import make_readable
from textgen_runtime.weights.progress import Listener, Meter
from textgen_runtime.weights.sources import PackedSource, Source
from textgen_runtime.weights.store import MAKE_ROOM, Store
from textgen_runtime.weights.transfer import checksum_of, transfer
from textgen_runtime.weights.usage import using

log = logging.getLogger(__name__)

_ARCHIVES = ".archives"


def fill(
    store: Store,
    source: Source,
    request: ModelRequest,
    revision: str,
    listener: Listener,
    accept: Callable[[Inspection], object],
) -> Inspection:
    """Downloads whatever is missing or damaged, and converts it if the engine needs that."""
    folder = store.folder(request, revision)
    partial = store.partial(folder)
    delivered: dict[str, ModelFile] = {}
    if isinstance(source, PackedSource):
        source.work_in(partial / _ARCHIVES, listener)
    with store.explained(), _locked(store.lock_file(folder)), using(store, folder):
        manifest = Manifest.current(folder, request)
        contents = Contents(manifest.inspection, manifest.files) if manifest else examine(source, request, revision)
        accept(contents.inspection)
        if not manifest:
            _remove_unlisted(folder, contents.files)
        wanted = _damaged(folder, manifest.changed(folder) if manifest else contents.files, listener)
        paths = {file.path for file in wanted}
        if manifest and manifest.inspection.converted_bytes and not paths.isdisjoint(OUTPUTS):
            contents = examine(source, request, revision)  # The source has no such file, only what it is made of.
            inputs = contents.conversion.inputs if contents.conversion else []
            wanted = [file for file in contents.files if file in inputs or file.path in paths]
        inspection, files, conversion = contents.inspection, contents.files, contents.conversion
        if wanted:
            partial.mkdir(parents=True, exist_ok=True)
            if conversion:  # A result that was interrupted or has lost its manifest takes the room that the next needs.
                (partial / conversion.output).unlink(missing_ok=True)
                (folder / conversion.output).unlink(missing_ok=True)
            in_place = conversion.inputs if conversion and source.folder else []
            downloads = [file for file in wanted if file not in in_place]
            if in_the_way := _in_the_way(store, folder, downloads, inspection.converted_bytes if conversion else 0):
                source.files(revision)  # Raises unless the source still has what is about to go.
                for path in in_the_way:
                    path.unlink()
            delivered = {file.path: file for file in _download(source, revision, downloads, partial, listener)}
        if conversion:
            made = convert(conversion, source.folder or partial, partial, listener)
            for file in filter(conversion.replaces, files):
                (partial / file.path).unlink(missing_ok=True)
            files = [*filterfalse(conversion.replaces, files), made]
            wanted = [*filterfalse(conversion.replaces, wanted), made]
        if wanted and source.folder:
            # Its files have no hashes, so only its listing tells that they are still the same.
            source.files(revision)
        files = [delivered.get(file.path, file) for file in files]
        shutil.rmtree(partial / _ARCHIVES, ignore_errors=True)
        with _published(partial, folder, wanted) as destination:
            stamps = {file.path: Stamp.of(destination / file.path) for file in files}
            mirror = manifest.mirror if manifest else mirror_of(request)
            record = Manifest(uri=request.uri, inspection=inspection, files=files, stamps=stamps, mirror=mirror)
            record.save(destination / MANIFEST)
        return inspection


def _remove_unlisted(folder: Path, listed: Sequence[ModelFile]) -> None:
    """Removes the files that only another mirror, or release 0.1.0, had."""
    if earlier := Manifest.load(folder / MANIFEST):
        for path in {file.path for file in earlier.files} - {file.path for file in listed}:
            (folder / path).unlink(missing_ok=True)


def _download(
    source: Source, revision: str, files: Sequence[ModelFile], folder: Path, listener: Listener
) -> Sequence[ModelFile]:
    """Returns the files, with any hashes that were learned on the way."""
    if isinstance(source, PackedSource):
        return source.deliver(revision, files, folder)
    meter = Meter(listener, Stage.DOWNLOADING, sum(file.size for file in files))
    transfer(functools.partial(source.read, revision), files, folder, meter)
    return files


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    # The kernel frees the lock when its holder dies, so none is ever stale.
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.warning("Waiting for another process that fetches this model")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _in_the_way(store: Store, folder: Path, files: Sequence[ModelFile], converted: int) -> list[Path]:
    """Returns the stored copies of `files` that must be deleted for the new ones to fit.

    A copy that has no hash may be sound, so as few as possible are chosen.
    """
    partial = store.partial(folder)
    needed = converted + sum(file.size - _size(partial / file.path) for file in files)
    needed -= sum(_size(path) for path in (partial / _ARCHIVES).glob("*/*"))
    disk = shutil.disk_usage(partial)
    lacking = needed - disk.free if disk.total else 0  # Some FUSE file systems report no size at all.
    copies, chosen = sorted((folder / file.path for file in files), key=_size), []
    while lacking > 0 and copies:
        chosen.append(copies.pop())
        lacking -= _size(chosen[-1])
    if lacking > 0:
        message = f"{format_bytes(needed)} are still to come and {store.root} has {format_bytes(disk.free)} free"
        raise WeightsError(Reason.VOLUME_FULL, f"{message}: {MAKE_ROOM}")
    return chosen


def _size(path: Path) -> int:
    return stamp.size if (stamp := Stamp.of(path)) else 0


def _damaged(folder: Path, suspects: Sequence[ModelFile], listener: Listener) -> list[ModelFile]:
    """Hashes what is there: a copied or restored store has new stamps and the same bytes."""
    if not folder.is_dir():
        return list(suspects)
    meter = Meter(listener, Stage.VERIFYING, sum(file.size for file in suspects))
    damaged = [file for file in suspects if not _keep_if_sound(folder / file.path, file, meter)]
    for file in damaged:
        log.warning("%s in the store is missing or damaged, and is fetched again", file.path)
    return damaged


def _keep_if_sound(path: Path, file: ModelFile, meter: Meter) -> bool:
    """Deletes a file that is proven wrong: a volume of the default size has no room for it and its replacement."""
    if file.digest is None:  # Nothing but another download can vouch for it.
        return False
    try:
        with path.open("rb") as stream:
            sound = os.fstat(stream.fileno()).st_size == file.size and checksum_of(file, stream, meter).matches()
    except OSError:
        return False
    if not sound:
        path.unlink(missing_ok=True)
    return sound


@contextmanager
def _published(partial: Path, folder: Path, files: Sequence[ModelFile]) -> Iterator[Path]:
    """Puts the new `files` with the model's others, and gives that folder. A new model appears when the block ends."""
    destination = folder if folder.is_dir() else partial
    for file in files:
        target = destination / file.path
        if destination == folder:
            target.parent.mkdir(parents=True, exist_ok=True)
            (partial / file.path).replace(target)
        for path in (Path(file.path), *Path(file.path).parents):
            make_readable(destination / path)
    yield destination
    if destination == partial:
        partial.rename(folder)
    shutil.rmtree(partial, ignore_errors=True)
