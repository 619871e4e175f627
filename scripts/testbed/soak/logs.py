"""Keeps the cluster's logs: the kubelet deletes a pod's with the pod, and the cluster's next start all the others."""

import contextlib
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_LOOK_SECONDS = 1


@contextlib.contextmanager
def kept(source: Path, destination: Path) -> Iterator[None]:
    """Holds each log open from when it appears, and copies them all at the end of the block."""
    opened: dict[Path, BinaryIO] = {}
    stop = threading.Event()

    def look() -> None:
        with contextlib.suppress(FileNotFoundError):
            for path in set(source.rglob("*.log")) - opened.keys():
                opened[path] = path.open("rb")

    def follow() -> None:
        while not stop.wait(_LOOK_SECONDS):
            look()

    follower = threading.Thread(target=follow)
    follower.start()
    try:
        yield
    finally:
        stop.set()
        follower.join()
        look()
        for path, log in opened.items():
            copy = destination / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            with log, copy.open("wb") as output:
                shutil.copyfileobj(log, output)
