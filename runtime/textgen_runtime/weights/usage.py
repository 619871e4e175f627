"""Tells whether a stored model is in use, and when it last was.

Each model has an empty file. Every user of the model holds a shared `flock` on it, which the kernel frees when that
process dies, and the file's modification time is the last use. The file is never deleted, since a process that waits
for its lock would then hold a lock that nobody else can see.
"""

import fcntl
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from textgen_runtime.protocol.weights import Reason
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.manifest import MANIFEST
from textgen_runtime.weights.store import Store

log = logging.getLogger(__name__)

_RECORD_EVERY_SECONDS = 600  # A holder that is killed cannot record its end.


@contextmanager
def hold(folder: Path) -> Iterator[None]:
    """Keeps the model in `folder` from being removed while the block runs, and records that time as its last use.

    A folder that lies in no store, such as that of a `file://` model, is left as it is.
    """
    folder = folder.resolve()
    store = Store(folder.parent)
    if not store.lock_file(folder).parent.is_dir():
        yield
        return
    with ExitStack() as stack:
        if (folder / MANIFEST).is_file():
            stack.enter_context(using(store, folder))
            stack.enter_context(_recording(store.use_file(folder)))
        if not folder.is_dir():
            raise WeightsError(Reason.MODEL_NOT_FOUND, f"{folder} has just been removed from the store: try again")
        yield


@contextmanager
def using(store: Store, folder: Path) -> Iterator[None]:
    """Counts as a use of the model. It first waits for a removal that is under way."""
    path = store.use_file(folder)
    with ExitStack() as stack:
        try:
            fcntl.flock(stack.enter_context(_opened(path)), fcntl.LOCK_SH)
        except OSError as error:  # A store that is read-only, or has no locks, still serves.
            log.debug("Cannot mark %s as in use: %s", folder.name, error)
        record_use(path)
        stack.callback(record_use, path)
        yield


@contextmanager
def excluding_users(store: Store, folder: Path) -> Iterator[bool]:
    """Gives whether the model is unused. If it is, nobody can begin to use it until the block ends."""
    path = store.use_file(folder)
    is_new = not path.exists()
    with _opened(path) as descriptor:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            unused = False
        else:
            unused = True
            if is_new:  # Making the file was no use of the model.
                with suppress(OSError):
                    os.utime(descriptor, (0, 0))
        yield unused


def is_held(path: Path) -> bool:
    """Returns whether a process has a lock on this file. It makes no file."""
    try:
        with _opened(path, create=False) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def record_use(path: Path) -> None:
    with suppress(OSError):  # A read-only store still serves.
        os.utime(path)


@contextmanager
def _recording(path: Path) -> Iterator[None]:
    ended = threading.Event()

    def record() -> None:
        while not ended.wait(_RECORD_EVERY_SECONDS):
            record_use(path)

    threading.Thread(target=record, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


@contextmanager
def _opened(path: Path, *, create: bool = True) -> Iterator[int]:
    """Opens the file for writing where that is allowed, which NFS demands for an exclusive lock."""
    try:
        if create:
            path.parent.mkdir(exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | (os.O_CREAT if create else 0), 0o666)
        with suppress(OSError):  # Other users of a shared store must be able to lock it and set its time.
            os.fchmod(descriptor, 0o666)
    except OSError:
        if not path.exists():
            raise
        descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
