"""`textgen fetch` against `hf download`, and its memory on a model ten times the size.

Both fetch the same four shards from the hub stand-in into an empty folder, and are timed with their start-up. Only
textgen also hashes the files and syncs them to disk. It needs 21 GiB free in the temporary folder.

Then the stand-in throttles each connection, as object stores do, and one large file is fetched against a plain copy
over one connection.
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import servers
from benchmarks.figures import BenchmarkError, Figure, alternate, medians, ratios
from testbed.hub import Hub

_MEBIBYTES = 1024
_SHARDS = 4
_THROTTLED_BYTES_PER_SECOND = 10_000_000
_THROTTLED_ROUNDS = 2
_COPIES = "import sys, urllib.request; urllib.request.urlretrieve(*sys.argv[1:])"
_QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1", "HF_HUB_DISABLE_XET": "1"}


class _Run(NamedTuple):
    megabytes_per_second: float
    peak_megabytes: float


class _Bench:
    def __init__(self, hub: Hub, scratch: Path) -> None:
        self._hub, self._scratch, self._target = hub, scratch, scratch / "target"
        self._size = 0

    def publish(self, mebibytes: int, shards: int = _SHARDS) -> None:
        origin = self._scratch / "origin"
        shutil.rmtree(origin, ignore_errors=True)
        origin.mkdir()
        for name in ("config.json", "tokenizer.json"):
            (origin / name).write_text("{}")
        for shard in range(shards):
            block = random.Random(shard).randbytes(2**20)
            with (origin / f"model-{shard}.safetensors").open("wb") as stream:
                stream.writelines(block for _ in range(mebibytes // shards))
                os.fsync(stream.fileno())  # or the first runs would share the disk with it
        self._hub.add("bench/model", origin)
        self._size = mebibytes * 2**20

    def textgen(self) -> _Run:
        (manifest := self._scratch / "service.json").write_text(
            servers.manifest({"model": {"uri": "hf://bench/model"}})
        )
        return self._run([servers.TEXTGEN, "fetch", manifest, "--cache-dir", self._target])

    def hf(self) -> _Run:
        return self._run([servers.TEXTGEN.with_name("hf"), "download", "bench/model", "--local-dir", self._target])

    def one_connection(self) -> _Run:
        self._target.mkdir()
        url = f"{self._hub.endpoint}/bench/model/resolve/main/model-0.safetensors"
        return self._run([sys.executable, "-c", _COPIES, url, self._target / "model-0.safetensors"])

    def _run(self, command: Sequence[str | Path]) -> _Run:
        env = {**os.environ, **_QUIET, "HF_ENDPOINT": self._hub.endpoint, "HF_HOME": str(self._scratch / "home")}
        with (log := self._scratch / "log").open("w") as output:
            started = time.perf_counter()
            process = subprocess.Popen(command, env=env, stdout=output, stderr=output)
            peak = 0.0
            while process.poll() is None:  # `ru_maxrss` would start from this process's own peak.
                peak = max(peak, servers.peak_megabytes(process.pid))
                time.sleep(0.01)
            seconds = time.perf_counter() - started
        fetched = sum(path.stat().st_size for path in self._target.rglob("*.safetensors"))
        if process.returncode or fetched != self._size:
            raise BenchmarkError(f"{command[0]} fetched {fetched} of {self._size} bytes:\n{log.read_text()}")
        shutil.rmtree(self._target)
        return _Run(fetched / 1e6 / seconds, peak)


def measure(rounds: int = 7) -> list[Figure]:
    with tempfile.TemporaryDirectory() as scratch, Hub() as hub:
        bench = _Bench(hub, Path(scratch))
        bench.publish(_MEBIBYTES)
        sides = {"textgen": bench.textgen, "hf": bench.hf}
        for warm in sides.values():
            warm()
        ours, theirs = ([run.megabytes_per_second for run in runs] for runs in alternate(sides, rounds).values())
        bench.publish(_MEBIBYTES * 10)
        large = bench.textgen()
    return [
        Figure(
            what="Speed of fetching 1 GiB",
            against="`hf download`, without Xet",
            values=ratios(ours, theirs),
            behind=medians(ours, theirs, "MB/s"),
            at_least=0.9,
        ),
        Figure(what="Peak memory of fetching 10 GiB", values=[large.peak_megabytes], unit="MB", at_most=300),
        *_throttled(min(rounds, _THROTTLED_ROUNDS)),
    ]


def _throttled(rounds: int) -> list[Figure]:
    with tempfile.TemporaryDirectory() as scratch, Hub() as hub:
        bench = _Bench(hub, Path(scratch))
        bench.publish(_MEBIBYTES, shards=1)
        hub.flow.bytes_per_second = _THROTTLED_BYTES_PER_SECOND
        runs = alternate({"textgen": bench.textgen, "one connection": bench.one_connection}, rounds)
    ours, theirs = ([run.megabytes_per_second for run in side] for side in runs.values())
    peaks = [run.peak_megabytes for run in runs["textgen"]]
    return [
        Figure(
            what="Speed of fetching one 1 GiB file, at 10 MB/s a connection",
            against="one connection",
            values=ratios(ours, theirs),
            behind=medians(ours, theirs, "MB/s"),
            at_least=4,
        ),
        Figure(what="Peak memory of fetching that file", values=peaks, unit="MB", at_most=300),
    ]
