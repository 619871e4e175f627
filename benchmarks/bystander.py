"""The front's memory, and what a bystander waits, while one client floods it in each of the ways in `floods`.

Each is run with a key for each of the two, and with no keys, so that the front cannot tell them apart. Its log goes to
a pipe that no one reads. The bystander is a process of its own. It asks 50 times a second, under a cached choice and
a cached schema in turn, whether or not its earlier requests have returned.
"""

import asyncio
import contextlib
import itertools
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import uvloop

from benchmarks import floods, servers
from benchmarks.figures import BenchmarkError, Figure, say
from benchmarks.floods import FLOODS, Flood, Statuses
from benchmarks.servers import Server
from textgen_runtime.protocol.pod import LiveConfig, ServerConfig

MEGABYTES = 768
_SCALE = 10
_PAUSE_SECONDS = 0.02
_LEAST_REQUESTS = 10
_SCHEMA = {"type": "object", "properties": {"salty": {"type": "boolean"}}, "required": ["salty"]}
_QUESTIONS = [
    floods.request("Is the sea salty?", key="bystander", guided_choice=["yes", "no"]),
    floods.request("Is the sea salty?", key="bystander", json_schema=_SCHEMA),  # its answer is checked in a helper
]


@dataclass(frozen=True, slots=True)
class Outcome:
    megabytes: float
    """The front's own peak, and that of its helpers."""
    flooder: Statuses
    bystander: Statuses
    waits: list[float]
    """The bystander's, in seconds, sorted."""


def measure(rounds: int = 2) -> list[Figure]:
    figures = []
    with engine() as behind:
        for (flood, allowed), keyed in itertools.product(FLOODS.items(), (True, False)):
            name, outcomes = flood.__name__.replace("_", " ") + ("" if keyed else ", no keys"), []
            for _ in range(rounds):
                with front(behind, keyed=keyed) as server:
                    outcomes.append(last := under(flood, _SCALE, server))
                say(f"{name}: {dict(last.flooder)}; the bystander {dict(last.bystander)}")
                if set(last.flooder) - allowed or set(last.bystander) != {200}:
                    raise BenchmarkError(f"under {name}, those are not the right statuses")
            peaks = [each.megabytes for each in outcomes]
            waits = [1000 * each.waits[len(each.waits) * 99 // 100] for each in outcomes]
            figures += [
                Figure(what=f"Front's peak memory: {name}", values=peaks, unit="MB", at_most=MEGABYTES),
                Figure(what=f"Bystander's 99th percentile: {name}", values=waits, unit="ms", at_most=250),
            ]
    return figures


def engine() -> contextlib.AbstractContextManager[Server]:
    return servers.running([sys.executable, "-m", "tests.support.flood_engine"])


@contextlib.contextmanager
def front(engine: Server, *, keyed: bool = False) -> Iterator[Server]:
    """As a pod runs it. An allocation past the cap fails."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        config = ServerConfig(engine="vllm", engine_url=engine.url, served_name=servers.MODEL, model_id=servers.MODEL)
        (folder / "config").write_text(config.dump())
        (folder / "live").write_text(LiveConfig().dump())
        unread, log = os.pipe()
        for end in (unread, log):
            stack.callback(os.close, end)
        command = [sys.executable, "-m", "textgen_runtime.server", "--host=127.0.0.1", "--admin-port=0", "--linger=0"]
        files = [f"--config={folder / 'config'}", f"--live-config={folder / 'live'}"]
        if keyed:
            (keys := folder / "keys").mkdir()
            for name in ("flooder", "bystander"):
                (keys / name).write_text(name)
            files.append(f"--api-keys={keys}")
        server = stack.enter_context(servers.running([*command, *files], stdout=log))
        server.process.rlimit(resource.RLIMIT_DATA, (MEGABYTES * 10**6,) * 2)
        yield server


def under(flood: Flood, scale: int, front: Server) -> Outcome:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    usual = front.process.rlimit(resource.RLIMIT_NOFILE)
    if flood is floods.idle_connections:
        front.process.rlimit(resource.RLIMIT_NOFILE, (floods.DESCRIPTORS, most))
    ours, theirs = multiprocessing.Pipe()
    bystander = multiprocessing.get_context("fork").Process(target=_stand_by, args=(front.port, theirs), daemon=True)
    bystander.start()
    theirs.close()
    try:
        ours.recv()
        helpers = 0.0
        with ThreadPoolExecutor(1) as thread:
            flooding = thread.submit(uvloop.run, flood(front.port, scale))
            while not flooding.done():
                helpers = max(helpers, front.helpers_megabytes())
                time.sleep(0.1)
        ours.send("stop")
        replies: list[tuple[int, float]] = ours.recv()
    finally:
        bystander.kill()
        bystander.join()
    front.process.rlimit(resource.RLIMIT_NOFILE, usual)
    statuses, waits = zip(*replies, strict=True)
    peak = servers.peak_megabytes(front.process.pid) + helpers
    return Outcome(peak, flooding.result(), Counter(statuses), sorted(waits))


def _stand_by(port: int, parent: Connection) -> None:
    idle: list[floods.Client] = []
    questions = itertools.cycle(_QUESTIONS)

    async def ask() -> tuple[int, float]:
        began = time.monotonic()
        client = idle.pop() if idle else await floods.connect(port)
        status = await client.ask(next(questions))
        if client.reusable:
            idle.append(client)
        return status, time.monotonic() - began

    async def keep_asking() -> None:
        parent.send([await ask() for _ in _QUESTIONS])
        asked: list[asyncio.Task[tuple[int, float]]] = []
        while not parent.poll() or len(asked) < _LEAST_REQUESTS:
            asked.append(asyncio.create_task(ask()))
            await asyncio.sleep(_PAUSE_SECONDS)
        parent.send(await asyncio.gather(*asked))

    uvloop.run(keep_asking())
