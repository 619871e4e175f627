"""The front's CPU time for a plain request and for a streamed token, against vllm-router's, and what a schema adds.

The same load goes through each to one scripted engine. Both keep metrics and write their logs to a file.
"""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import aiohttp
import uvloop

from benchmarks import servers
from benchmarks.figures import BenchmarkError, Figure, alternate, medians, ratios
from benchmarks.servers import Server
from testbed import pinned
from textgen_cli.local import free_port

_CLIENTS = 100
_TOKEN_SECONDS = 0.025
_MESSAGES = [
    {"role": "system", "content": "You answer customers' questions about their orders, briefly and politely."},
    {"role": "user", "content": "My parcel was due on Monday and has not come. What can I do about it? " * 10},
]


@dataclass(frozen=True, slots=True)
class _Load:
    unit: str
    stream: bool
    tokens: int
    """In each reply."""
    requests: int
    """From each client, one after another."""
    target: float
    fields: Mapping[str, object] = field(default_factory=dict)


_TOKEN = _Load("streamed token", stream=True, tokens=256, requests=1, target=0.9)
_PLAIN = _Load("plain request", stream=False, tokens=4, requests=30, target=1.2)
_PROPERTIES = {
    "topic": {"enum": ["delivery", "refund", "other"], "description": "What the customer asks about."},
    "days_late": {"type": "integer", "minimum": 0, "description": "How late the parcel is."},
    "steps": {"type": "array", "items": {"type": "string"}, "description": "What the customer should do."},
    "closing": {"const": " word" * _PLAIN.tokens, "description": "The last words."},
}
_SCHEMA = {"type": "object", "properties": _PROPERTIES, "required": list(_PROPERTIES), "additionalProperties": False}
_CONSTRAINED = replace(
    _PLAIN,
    unit="request under a cached schema",
    target=1.5,
    fields={
        "max_tokens": 64,
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": _SCHEMA}},
    },
)


def measure(rounds: int = 5) -> list[Figure]:
    router = [
        str(pinned.python("router").with_name("vllm-router")),
        *("--host=127.0.0.1", "--prometheus-host=127.0.0.1", f"--prometheus-port={free_port()}"),
        "--policy=round_robin",  # Its default also keeps a tree of prompts, which is work that the front does not do.
    ]
    with (
        servers.scripted_engine(_TOKEN_SECONDS) as engine,
        servers.front(engine) as ours,
        servers.running([*router, f"--worker-urls={engine.url}"]) as theirs,
    ):
        return [
            _compare(ours, _TOKEN, "vllm-router", partial(_microseconds, theirs, _TOKEN), rounds),
            _compare(ours, _PLAIN, "vllm-router", partial(_microseconds, theirs, _PLAIN), rounds),
            _compare(ours, _CONSTRAINED, "a plain request", partial(_microseconds, ours, _PLAIN), rounds),
        ]


def _compare(front: Server, load: _Load, against: str, peer: Callable[[], float], rounds: int) -> Figure:
    sides = {"textgen": partial(_microseconds, front, load), against: peer}
    for warm in sides.values():
        warm()
    ours, theirs = alternate(sides, rounds).values()
    return Figure(
        what=f"Front's CPU for a {load.unit}",
        against=against,
        values=ratios(ours, theirs),
        behind=medians(ours, theirs, "µs"),
        at_most=load.target,
    )


def _microseconds(hop: Server, load: _Load) -> float:
    before = hop.cpu_seconds()
    uvloop.run(_send(hop.url, load))
    return (hop.cpu_seconds() - before) * 1e6 / (_CLIENTS * load.requests * (load.tokens if load.stream else 1))


async def _send(url: str, load: _Load) -> None:
    body = {"model": servers.MODEL, "messages": _MESSAGES, "max_tokens": load.tokens, "stream": load.stream}
    body |= load.fields

    async def client() -> None:
        for _ in range(load.requests):
            async with session.post(f"{url}/v1/chat/completions", json=body) as response:
                if (reply := await response.read()).count(b" word") != load.tokens:
                    raise BenchmarkError(f"{url} did not relay {load.tokens} tokens: {reply[-300:]!r}")

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(client() for _ in range(_CLIENTS)))
