"""Measures what the front costs as a hop: its CPU time for a plain request and for a streamed token.

The same load goes through the front and, if given, through vllm-router, in turns, to one scripted engine on loopback.
Both keep metrics and write their logs to a file. CPU time, unlike latency, changes little with the machine's load.
Linux only. Run it from the checkout.
"""

import argparse
import asyncio
import contextlib
import socket
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import uvloop

from textgen_runtime.config.pod import LiveConfig, ServerConfig

MODEL = "inner"
MESSAGES = [
    {"role": "system", "content": "You answer customers' questions about their orders, briefly and politely."},
    {"role": "user", "content": "My parcel was due on Monday and has not come. What can I do about it? " * 10},
]
TOKEN_SECONDS = 0.025


@dataclass(frozen=True, slots=True)
class Load:
    unit: str
    stream: bool
    tokens: int
    """In each reply."""
    requests: int
    """From each client, one after another."""


LOADS = (
    Load("plain request", stream=False, tokens=4, requests=30),
    Load("streamed token", stream=True, tokens=256, requests=1),
)


@dataclass(frozen=True, slots=True)
class Hop:
    name: str
    url: str
    pid: int

    def cpu_seconds(self) -> float:
        """Of the process, its threads and all its descendants."""
        processes = {}
        for path in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                processes[path.parent.name] = path.read_text().rpartition(")")[2].split()[1]
        family = [str(self.pid)]
        for member in family:
            family.extend(pid for pid, parent in processes.items() if parent == member)
        threads = (path for pid in family for path in Path("/proc", pid).glob("task/*/schedstat"))
        return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


@contextlib.contextmanager
def running(argv: list[str], log: Path) -> Iterator[int]:
    with log.open("wb") as output, subprocess.Popen(argv, stdout=output, stderr=subprocess.STDOUT) as process:
        try:
            yield process.pid
        finally:
            process.kill()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def front_command(engine_url: str, port: int, folder: Path) -> list[str]:
    config, live = folder / "config.json", folder / "live.json"
    config.write_text(ServerConfig(engine="vllm", engine_url=engine_url, served_name=MODEL, model_id=MODEL).dump())
    live.write_text(LiveConfig().dump())
    address = ["--host=127.0.0.1", f"--port={port}", "--admin-port=0"]
    return [sys.executable, "-m", "textgen_runtime.server", f"--config={config}", f"--live-config={live}", *address]


def router_command(program: str, engine_url: str, port: int) -> list[str]:
    metrics = ["--prometheus-host=127.0.0.1", f"--prometheus-port={free_port()}"]
    # Its default policy also keeps a tree of prompts, which is work that the front does not do.
    return [
        program,
        "--host=127.0.0.1",
        f"--port={port}",
        "--policy=round_robin",
        *metrics,
        "--worker-urls",
        engine_url,
    ]


async def until_healthy(url: str) -> None:
    async with asyncio.timeout(60), aiohttp.ClientSession() as session:
        while True:
            with contextlib.suppress(aiohttp.ClientConnectionError):
                async with session.get(f"{url}/health") as response:
                    if response.ok:
                        return
            await asyncio.sleep(0.1)


async def microseconds_per_unit(hop: Hop, load: Load, clients: int) -> float:
    body = {"model": MODEL, "messages": MESSAGES, "max_tokens": load.tokens, "stream": load.stream}

    async def client(session: aiohttp.ClientSession) -> None:
        for _ in range(load.requests):
            async with session.post(f"{hop.url}/v1/chat/completions", json=body) as response:
                if (reply := await response.read()).count(b" word") != load.tokens:
                    raise SystemExit(f"{hop.name} did not relay {load.tokens} tokens: {reply[-300:]!r}")

    before = hop.cpu_seconds()
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
    units = clients * load.requests * (load.tokens if load.stream else 1)
    return (hop.cpu_seconds() - before) / units * 1e6


def spread(values: list[float], digits: int) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


async def compare(hops: list[Hop], load: Load, clients: int, runs: int) -> None:
    for hop in hops:
        await microseconds_per_unit(hop, load, clients)  # warms it
    costs: dict[Hop, list[float]] = {hop: [] for hop in hops}
    for run in range(runs):
        for hop in reversed(hops) if run % 2 else hops:
            costs[hop].append(await microseconds_per_unit(hop, load, clients))
    print(f"CPU for a {load.unit}, median (range) of {runs} runs with {clients} clients")
    for hop, values in costs.items():
        print(f"  {hop.name:12} {spread(values, 1)} µs")
    if len(hops) == 2:
        print(f"  {'ratio':12} {spread([ours / theirs for ours, theirs in zip(*costs.values(), strict=True)], 2)}")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--router", help="the vllm-router program, from an environment of its own")
    parser.add_argument("--clients", type=int, default=100)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        async def start(name: str, argv: list[str], port: int) -> Hop:
            log = folder / f"{name}.log"
            hop = Hop(name, f"http://127.0.0.1:{port}", stack.enter_context(running(argv, log)))
            try:
                await until_healthy(hop.url)
            except TimeoutError:
                raise SystemExit(f"{name} did not start:\n{log.read_text()[-2000:]}") from None
            return hop

        port = free_port()
        scripted = [sys.executable, "-m", "tests.support.scripted_engine", f"--token-seconds={TOKEN_SECONDS}"]
        engine = await start("engine", [*scripted, f"--port={port}"], port)
        port = free_port()
        hops = [await start("textgen", front_command(engine.url, port, folder), port)]
        if arguments.router:
            port = free_port()
            hops.append(await start("vllm-router", router_command(arguments.router, engine.url, port), port))
        for load in LOADS:
            await compare(hops, load, arguments.clients, arguments.runs)


if __name__ == "__main__":
    uvloop.run(main())
