"""Times `textgen fetch` against `hf download`, and measures its memory on a model ten times the size.

Both fetch the same files from the hub stand-in over loopback into an empty folder, timed with their start-up. They
take turns and swap places each round, so that a change in the machine's load falls on both alike.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1] / "scripts"))

from testbed.hub import Hub

_SHARDS = 4
_LEAST_SPEED = 0.9
_MOST_MEGABYTES = 300
_PROGRAMS = Path(sys.executable).parent
_QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1", "HF_HUB_DISABLE_XET": "1"}


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


class Bench:
    def __init__(self, hub: Hub, scratch: Path) -> None:
        self._hub, self._scratch, self._target = hub, scratch, scratch / "target"
        self._size = 0

    def publish(self, mebibytes: int) -> None:
        origin = self._scratch / "origin"
        origin.mkdir(exist_ok=True)
        (origin / "config.json").write_text("{}")
        for shard in range(_SHARDS):
            block = random.Random(shard).randbytes(2**20)
            with (origin / f"model-{shard}.safetensors").open("wb") as stream:
                stream.writelines(block for _ in range(mebibytes // _SHARDS))
                os.fsync(stream.fileno())  # or the first runs would share the disk with it
        self._hub.add("bench/model", origin)
        self._size = mebibytes // _SHARDS * _SHARDS * 2**20

    def textgen(self) -> Run:
        spec = {"model": {"uri": "hf://bench/model"}, "accelerator": {"type": "cpu"}}
        resource = {"apiVersion": "textgen.dev/v1alpha1", "kind": "TextGenService", "metadata": {"name": "bench"}}
        (manifest := self._scratch / "service.json").write_text(json.dumps({**resource, "spec": spec}))
        return self._run([_PROGRAMS / "textgen", "fetch", manifest, "--cache-dir", self._target])

    def hf(self) -> Run:
        return self._run([_PROGRAMS / "hf", "download", "bench/model", "--local-dir", self._target])

    def _run(self, command: Sequence[str | Path]) -> Run:
        env = {**os.environ, **_QUIET, "HF_ENDPOINT": self._hub.endpoint, "HF_HOME": str(self._scratch / "home")}
        with (log := self._scratch / "log").open("w") as output:
            started = time.perf_counter()
            process = subprocess.Popen(command, env=env, stdout=output, stderr=output)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        fetched = sum(path.stat().st_size for path in self._target.rglob("*.safetensors"))
        if process.returncode or fetched != self._size:
            sys.exit(f"{command[0]} fetched {fetched} of {self._size} bytes:\n{log.read_text()}")
        shutil.rmtree(self._target)
        return Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def summary(name: str, runs: Sequence[Run]) -> str:
    times, cpu, memory = zip(*runs, strict=True)
    return (
        f"{name:<26}{statistics.median(times):6.2f} s ({min(times):.2f} to {max(times):.2f}), "
        f"{statistics.median(cpu):.2f} CPU-s, peak {max(memory):.0f} MB"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mebibytes", type=int, default=1024, help="the model's size; needs 20 times this on disk")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Hub() as hub:
        bench = Bench(hub, Path(scratch))
        bench.publish(options.mebibytes)
        ours: list[Run] = []
        theirs: list[Run] = []
        turns = [(bench.textgen, ours), (bench.hf, theirs)]
        for run, _ in turns:  # Not counted: it fills the caches.
            run()
        for _ in range(options.rounds):
            for run, results in turns:
                results.append(run())
            turns.reverse()
        bench.publish(options.mebibytes * 10)
        large = bench.textgen()
    ratios = [other.seconds / own.seconds for own, other in zip(ours, theirs, strict=True)]
    speed = statistics.median(ratios)
    print(summary("textgen fetch", ours), summary("hf download", theirs), sep="\n")
    print(summary("textgen fetch, ten times", [large]))
    print(f"Speed as a ratio to hf download: {speed:.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
    met = speed >= _LEAST_SPEED and large.megabytes < _MOST_MEGABYTES
    print(f"Target of {_LEAST_SPEED} and under {_MOST_MEGABYTES} MB: {'met' if met else 'missed'}")
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
