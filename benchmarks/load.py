"""The load under which a hop's CPU time is measured: many clients at once, and a scripted engine behind it."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import aiohttp
import uvloop

from benchmarks import servers
from benchmarks.figures import BenchmarkError, Figure, alternate, medians, ratios
from benchmarks.servers import Server

_CLIENTS = 100
TOKEN_SECONDS = 0.025
_MESSAGES = [
    {"role": "system", "content": "You answer customers' questions about their orders, briefly and politely."},
    {"role": "user", "content": "My parcel was due on Monday and has not come. What can I do about it? " * 10},
]


@dataclass(frozen=True, slots=True)
class Load:
    unit: str
    stream: bool
    tokens: int
    """How many each reply has."""
    requests: int
    """How many each client sends, one after another."""
    fields: Mapping[str, object] = field(default_factory=dict)


TOKEN = Load("streamed token", stream=True, tokens=256, requests=1)
PLAIN = Load("plain request", stream=False, tokens=4, requests=30)


def compare(what: str, sides: Mapping[str, Callable[[], float]], target: float, rounds: int) -> Figure:
    """`sides` holds textgen and then its peer, each as a function that returns its `microseconds`."""
    for warm in sides.values():
        warm()
    ours, theirs = alternate(sides, rounds).values()
    against = list(sides)[1]
    return Figure(
        what=what, against=against, values=ratios(ours, theirs), behind=medians(ours, theirs, "µs"), at_most=target
    )


def microseconds(hop: Server, load: Load) -> float:
    before = hop.cpu_seconds()
    uvloop.run(_send(hop.url, load))
    return (hop.cpu_seconds() - before) * 1e6 / (_CLIENTS * load.requests * (load.tokens if load.stream else 1))


async def _send(url: str, load: Load) -> None:
    body = {"model": servers.MODEL, "messages": _MESSAGES, "max_tokens": load.tokens, "stream": load.stream}
    body |= load.fields

    async def client() -> None:
        for _ in range(load.requests):
            async with session.post(f"{url}/v1/chat/completions", json=body) as response:
                if (reply := await response.read()).count(b" word") != load.tokens:
                    raise BenchmarkError(f"{url} did not relay {load.tokens} tokens: {reply[-300:]!r}")

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(client() for _ in range(_CLIENTS)))
