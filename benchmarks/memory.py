"""The front's memory: at 1,000 open streams, and over a soak with disconnects and errors.

A round of the soak is a minute of mixed requests to a scripted engine, which is then killed under the load and started
again. Each schema is a new one, so the caches fill. Growth is the last round's median over that of the third, by when
they are full. It is that of the front's own process, since the number of its helpers changes from second to second.
The other figures include the helpers.
"""

import asyncio
import contextlib
import itertools
import resource
import statistics
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import aiohttp
import uvloop

from benchmarks import servers
from benchmarks.figures import BenchmarkError, Figure, medians, say
from benchmarks.servers import Server

_STREAMS = 1000
_CLIENTS = 20
_ROUND_SECONDS = 60
_SAMPLES_PER_SECOND = 4
_SETTLING_ROUNDS = 2
_MESSAGES = [{"role": "user", "content": "Tell me about the sea. " * 40}]
_EXPECTED = {"200", "left early", "400", "404", "422", "502", "503"}


class _Sample(NamedTuple):
    own: float
    with_helpers: float


def measure(rounds: int = 6) -> list[Figure]:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    with (
        servers.scripted_engine(token_seconds=0.5) as engine,
        servers.front(engine, limits={"maxConcurrency": _STREAMS}) as front,
    ):
        open_streams = [uvloop.run(_with_open_streams(front)) for _ in range(3)]
    with contextlib.ExitStack() as engine_life:
        engine = engine_life.enter_context(servers.scripted_engine(token_seconds=0.01))
        with servers.front(engine) as front:
            samples, outcomes = uvloop.run(_soak(front, engine, engine_life, max(rounds, _SETTLING_ROUNDS + 2)))
    if set(outcomes) != _EXPECTED:
        raise BenchmarkError(f"the soak should meet just {', '.join(sorted(_EXPECTED))}, and met {dict(outcomes)}")
    settled, last = ([sample.own for sample in samples[number]] for number in (_SETTLING_ROUNDS, -1))
    peak = max(sample.with_helpers for minute in samples for sample in minute)
    return [
        Figure(what=f"Front's memory at {_STREAMS:,} open streams", values=open_streams, unit="MB", at_most=200),
        Figure(what="Front's peak memory in a soak", values=[peak], unit="MB", at_most=200),
        Figure(
            what=f"Front's own memory in minute {len(samples)} of the soak",
            against=f"minute {_SETTLING_ROUNDS + 1}",
            values=[each / statistics.median(settled) for each in last],
            behind=f"{medians(last, settled, 'MB')}, {outcomes.total():,} requests",
            at_most=1.05,
        ),
    ]


def _session(front: Server) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(front.url, connector=aiohttp.TCPConnector(limit=0))


async def _with_open_streams(front: Server) -> float:
    async def opened() -> aiohttp.ClientResponse:
        body = {"messages": _MESSAGES, "max_tokens": 1000, "stream": True}
        response = await session.post("/v1/chat/completions", json=body, raise_for_status=True)
        await response.content.readuntil(b" word")
        return response

    async with _session(front) as session:
        streams = await asyncio.gather(*(opened() for _ in range(_STREAMS)))
        megabytes = front.megabytes()
        if ended := sum(stream.closed for stream in streams):
            raise BenchmarkError(f"{ended} of the streams had ended")
        for stream in streams:
            stream.close()
        return megabytes


async def _soak(
    front: Server, engine: Server, engine_life: contextlib.ExitStack, rounds: int
) -> tuple[list[list[_Sample]], Counter[str]]:
    """Each round's samples of memory, and what became of the requests."""
    outcomes: Counter[str] = Counter()
    numbers = itertools.count()

    async def client() -> None:
        for number in numbers:
            outcome = await _ask(session, number)
            outcomes[outcome] += 1
            if outcome == "503":
                await asyncio.sleep(0.1)

    def restart_engine() -> None:
        engine_life.close()
        engine_life.enter_context(servers.scripted_engine(token_seconds=0.01, port=engine.port))

    samples: list[list[_Sample]] = []
    async with _session(front) as session, asyncio.TaskGroup() as group:
        clients = [group.create_task(client()) for _ in range(_CLIENTS)]
        for number in range(rounds):
            samples.append([])
            for _ in range(_ROUND_SECONDS * _SAMPLES_PER_SECOND):
                await asyncio.sleep(1 / _SAMPLES_PER_SECOND)
                samples[-1].append(_Sample(front.process.memory_info().rss / 1e6, front.megabytes()))
            say(f"minute {number + 1} of {rounds}: {samples[-1][-1].own:.1f} MB, {dict(outcomes)}")
            await asyncio.to_thread(restart_engine)
        for each in clients:
            each.cancel()
    return samples, outcomes


async def _ask(session: aiohttp.ClientSession, number: int) -> str:
    new_schema = {"properties": {f"key{number}": {"type": "boolean"}}, "description": "Words. " * 1500}
    kinds: tuple[tuple[Mapping[str, object], bool], ...] = (
        ({}, False),
        ({"stream": True}, False),
        ({"stream": True, "max_tokens": 1000}, True),
        ({"stream": True, "max_tokens": 1000, "n": 2}, True),
        ({"json_schema": new_schema}, False),
        ({"json_schema": {"items": {"type": "string"}, "minItems": 2, "uniqueItems": True}}, False),  # fails the check
        ({"regex": f"({number}"}, False),
        ({"max_tokens": 2**20}, False),
        ({"model": f"model-{number}"}, False),
    )
    fields, leaves = kinds[number % len(kinds)]
    async with session.post("/v1/chat/completions", json={"messages": _MESSAGES, "max_tokens": 32, **fields}) as reply:
        if leaves and reply.ok:
            await reply.content.readuntil(b" word")
            reply.close()
            return "left early"
        await reply.read()
        return str(reply.status)
