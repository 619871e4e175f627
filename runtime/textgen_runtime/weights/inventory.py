"""Lists what a store holds, and removes a model that nothing uses."""

import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from textgen_runtime.protocol.weights import STORE_FOLDER, Reason, compile_caches
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.manifest import MANIFEST, Manifest
from textgen_runtime.weights.store import Store
from textgen_runtime.weights.usage import excluding_users, is_held


class ModelInUseError(Exception):
    """A process serves or fetches the model that was to be removed."""


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredModel:
    name: str
    """The name of its folder, which `remove_model` takes."""
    folder: Path
    uri: str | None
    """`None`, as is the revision, while it has no manifest: its download has not ended, or it is damaged."""
    revision: str | None
    size: int
    """The bytes that removing it frees, with those of an unfinished download."""
    last_used: datetime
    in_use: bool
    """A process serves or fetches it now."""


def stored_models(root: Path) -> list[StoredModel]:
    """Returns the models and unfinished downloads under `root`, the last used first. It writes nothing."""
    store = Store(root)
    with store.explained():
        names = {path.name for parent in (store.root, store.partials) for path in _children(parent)}
        models = [_described(store, store.root / name) for name in names if _is_ours(store, name)]
    return sorted(models, key=lambda model: (model.last_used, model.name), reverse=True)


def remove_model(root: Path, name: str, *, unused_since: datetime | None = None) -> StoredModel:
    """Removes the model of this name and returns what it was.

    Raises `ModelInUseError` if it is in use, or if it has been since `unused_since`.
    """
    store = Store(root)
    folder = store.root / name
    with store.explained():
        if not _is_ours(store, name):
            raise WeightsError(Reason.MODEL_NOT_FOUND, f"{store.root} holds no model named {name!r}")
        model = _described(store, folder)
        store.lock_file(folder).parent.mkdir(exist_ok=True)
        with suppress(Timeout), FileLock(store.lock_file(folder), timeout=0), excluding_users(store, folder) as unused:
            if unused and (unused_since is None or _described(store, folder).last_used < unused_since):
                _delete(store, folder)
                return model
    raise ModelInUseError(f"{model.uri or name} is in use: stop the process that serves or fetches it, and try again")


def _delete(store: Store, folder: Path) -> None:
    """The model goes by one rename, so a removal that is killed leaves only what looks like an unfinished download."""
    partial = store.partial(folder)
    for leftover in (store.root / compile_caches(folder.name), partial):
        if leftover.exists():
            shutil.rmtree(leftover)
    if folder.exists():
        store.partials.mkdir(exist_ok=True)
        folder.rename(partial)
        (partial / MANIFEST).unlink(missing_ok=True)
        shutil.rmtree(partial)


def _is_ours(store: Store, name: str) -> bool:
    """A shared volume may hold other folders too, which are neither listed nor removed."""
    folder = store.root / name
    if not re.fullmatch(STORE_FOLDER, name) or folder.is_symlink():
        return False
    was_fetched = (folder / MANIFEST).is_file() or store.use_file(folder).is_file()
    return store.partial(folder).is_dir() or (folder.is_dir() and was_fetched)


def _described(store: Store, folder: Path) -> StoredModel:
    manifest = Manifest.load(folder / MANIFEST)
    size, times = 0, [0.0]
    # A model that release 0.1.0 stored has no record of use, and counts from when it was stored.
    dated = (store.use_file(folder), folder, store.partial(folder))
    for path in (store.use_file(folder), *_tree(folder), *_tree(store.partial(folder))):
        with suppress(FileNotFoundError):  # A download may end meanwhile.
            stat = path.lstat()
            size += stat.st_size if path.is_file() else 0
            if path in dated:
                times.append(stat.st_mtime)
    return StoredModel(
        name=folder.name,
        folder=folder,
        uri=manifest.uri if manifest else None,
        revision=manifest.inspection.revision if manifest else None,
        size=size,
        last_used=datetime.fromtimestamp(max(times), UTC),
        in_use=is_held(store.use_file(folder)) or is_held(store.lock_file(folder)),
    )


def _tree(folder: Path) -> list[Path]:
    try:
        return [folder, *folder.rglob("*")]
    except FileNotFoundError:
        return []


def _children(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except FileNotFoundError:
        return []
