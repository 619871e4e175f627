"""Runs an engine with what an earlier pod compiled, and leaves what this one compiles for later pods.

The engine works on a copy in its own pod, and the volume holds one archive of that, written when the pod first turns
ready. So replicas never write the same file, nothing that a request caused is kept, and a volume that is full or
read-only costs only time. The vendor's image has none of our files, so this text is in the container's command and
needs only Python.
"""

import contextlib
import gzip
import hashlib
import http.client
import json
import os
import shutil
import sys
import tarfile
import time
from pathlib import Path

_MOST_BYTES = 2 * 2**30
_MOST_ARCHIVES = 3  # for each rank: enough for a canary, going back, or a second kind of node
_ABANDONED_SECONDS = 3600
_TRIES = 5


def main(settings: dict[str, str], variables: dict[str, str], command: list[str]) -> None:
    local = Path(settings["local"])
    rank = next((each.partition("=")[2] for each in command if each.startswith("--node-rank=")), "0")
    archive = Path(settings["kept"], f"{rank}-{_fingerprint(settings['key'])}.tar.gz")
    unproven = local.with_suffix(".unproven")
    if unproven.exists():
        _say("the last start failed, so this one compiles anew")
        shutil.rmtree(local, ignore_errors=True)
        is_new = True
    else:
        is_new = not (local.exists() or _restore(archive, local))
    local.mkdir(exist_ok=True)
    unproven.touch()
    if os.fork() == 0:
        try:
            _await_ready(int(settings["port"]))
            unproven.unlink()
            if is_new:
                _save(local, archive, rank)
        except Exception as error:
            _say(f"not saved: {error}")
        finally:
            os._exit(0)
    folders = {name: str(local / folder) for name, folder in variables.items()}
    os.execvpe(command[0], command, {**folders, **os.environ})


def _fingerprint(key: str) -> str:
    """Compiled code suits only the packages that made it, and the kind of processor and device that it was made on."""
    packages, hardware = set(), set()
    for folder in sys.path:
        with contextlib.suppress(OSError):
            packages |= {each.name for each in Path(folder).glob("*.dist-info")}
    for file in (Path("/proc/cpuinfo"), *Path("/proc/driver/nvidia/gpus").glob("*/information")):
        with contextlib.suppress(OSError), file.open() as lines:
            hardware |= {line for line in lines if line.startswith(("flags", "Features", "Model:"))}
    return hashlib.sha256(json.dumps([key, sorted(packages), sorted(hardware)]).encode()).hexdigest()[:20]


def _restore(archive: Path, local: Path) -> bool:
    try:
        with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as files:
            if hasattr(tarfile, "tar_filter"):  # The stricter one refuses FlashInfer's links into its package.
                files.extraction_filter = tarfile.tar_filter
            files.extractall(local)
            stream.read()  # The checksum comes last.
    except Exception as error:
        shutil.rmtree(local, ignore_errors=True)
        _say("none is kept yet" if isinstance(error, FileNotFoundError) else f"cannot use {archive.name}: {error}")
        return False
    with contextlib.suppress(OSError):
        os.utime(archive)
    _say(f"restored from {archive.name}")
    return True


def _await_ready(port: int) -> None:
    """Just after a restart, the runtime may still speak for the engine that died."""
    for wanted in (False, True):
        while _is_ready(port) != wanted:
            time.sleep(0.5)


def _is_ready(port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=10)) as runtime:
        try:
            runtime.request("GET", "/readyz")
            return runtime.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False


def _save(local: Path, archive: Path, rank: str) -> None:
    _prune(archive.parent, rank)
    room = min(_MOST_BYTES, shutil.disk_usage(archive.parent).free // 2)
    partial = archive.with_name(f"{os.urandom(8).hex()}.partial")
    try:
        for _ in range(_TRIES):
            with contextlib.suppress(FileNotFoundError):  # The engine has removed a file meanwhile.
                if _pack(local, partial, room):
                    partial.replace(archive)
                    return _say(f"saved as {archive.name}")
            time.sleep(10)
        _say("not saved: the engine keeps changing it")
    finally:
        partial.unlink(missing_ok=True)


def _pack(local: Path, target: Path, room: int) -> bool:
    """Returns whether the engine left the files alone meanwhile."""
    before = _listing(local)
    if (size := sum(size for size, _ in before.values())) > room:
        raise OSError(
            f"it takes {size >> 20} MiB, and may take {room >> 20}: 2 GiB, or half of the volume's free space"
        )
    with target.open("wb") as file:
        with tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as files:
            files.add(local, ".")
        file.flush()
        os.fsync(file.fileno())
    return _listing(local) == before


def _listing(local: Path) -> dict[Path, tuple[int, int]]:
    """Returns each size and time. A folder's time also tells of a file that has come and gone."""
    stats = {path: path.lstat() for path in (local, *local.rglob("*"))}
    return {path: (stat.st_size, stat.st_mtime_ns) for path, stat in stats.items()}


def _prune(kept: Path, rank: str) -> None:
    """Makes room for one more archive, and removes what pods that were killed have left half written."""
    with contextlib.suppress(FileNotFoundError):  # Another replica does the same.
        last_used_first = sorted(kept.glob(f"{rank}-*.tar.gz"), key=os.path.getmtime, reverse=True)
        old = [each for each in kept.glob("*.partial") if time.time() - each.stat().st_mtime > _ABANDONED_SECONDS]
        for file in (*last_used_first[_MOST_ARCHIVES - 1 :], *old):
            file.unlink()


def _say(message: str) -> None:
    print(f"textgen: compile cache: {message}", flush=True)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), json.loads(sys.argv[2]), sys.argv[3:])
