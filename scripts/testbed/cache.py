"""Folders that are built once per machine.

They lie outside the checkout, so a fresh clone reuses them. A folder is named for a hash of what
it is made from and is built in place, because Python environments and conda prefixes record their
own path and do not survive a rename. A marker written last tells a finished folder from one whose
build was interrupted.
"""

import fcntl
import hashlib
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]


def root() -> Path:
    if chosen := os.environ.get("TEXTGEN_TESTBED"):
        return Path(chosen).expanduser().resolve()
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return caches.expanduser().resolve() / "textgen-testbed"


def digest(inputs: Iterable[str | Path]) -> str:
    """A short hash of strings and of the contents of files."""
    total = hashlib.sha256()
    for item in inputs:
        content = item.read_bytes() if isinstance(item, Path) else item.encode()
        total.update(hashlib.sha256(content).digest())
    return total.hexdigest()[:12]


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Exclude other processes. The kernel frees the lock however its holder ends."""
    path = root() / "locks" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"testbed: waiting for another process that holds {path}", file=sys.stderr)
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def built(name: str, inputs: Iterable[str | Path], build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills from `inputs`, built now unless an earlier run finished it."""
    folder = root() / f"{name}-{digest(inputs)}"
    finished = folder / ".finished"
    if finished.exists():
        return folder
    with locked(folder.name):
        if not finished.exists():
            print(f"testbed: preparing {folder}", file=sys.stderr)
            started = time.monotonic()
            if folder.exists():
                shutil.rmtree(folder)
            folder.mkdir()
            build(folder)
            finished.touch()
            print(f"testbed: {name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
    return folder
