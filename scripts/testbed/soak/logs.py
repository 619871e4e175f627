"""Keeps the cluster's logs: the kubelet deletes a pod's with the pod, and the cluster's next start all the others."""

import contextlib
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_COPY_SECONDS = 2


@contextlib.contextmanager
def kept(source: Path, destination: Path) -> Iterator[None]:
    """Copies as they grow, since stopping the cluster kills this process. A deleted log is read to its end."""
    followed: dict[Path, tuple[BinaryIO, BinaryIO]] = {}
    stop = threading.Event()

    def catch_up() -> None:
        with contextlib.suppress(FileNotFoundError):
            for path in set(source.rglob("*.log")) - followed.keys():
                copy = destination / path.relative_to(source)
                copy.parent.mkdir(parents=True, exist_ok=True)
                followed[path] = files.enter_context(path.open("rb")), files.enter_context(copy.open("wb"))
        for log, output in followed.values():
            shutil.copyfileobj(log, output)
            output.flush()

    def follow() -> None:
        while not stop.wait(_COPY_SECONDS):
            catch_up()

    with contextlib.ExitStack() as files:
        follower = threading.Thread(target=follow)
        follower.start()
        try:
            yield
        finally:
            stop.set()
            follower.join()
            catch_up()
