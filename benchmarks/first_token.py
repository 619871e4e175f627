"""The time to the first token of the first requests after Ready, against the median of those that follow.

Each round starts the engine anew. It is asked a plain question the moment that it is ready, then one under a schema,
and then more of both. Prompts differ from their first word, so no prefix cache helps the later ones, and each schema is
new to the engine, as the first one is. Bare vLLM shows what the warmup saves.
"""

import json
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple

import httpx

from benchmarks import servers
from benchmarks.figures import BenchmarkError, Figure, alternate, medians, ratios
from benchmarks.servers import Server

_CITIES = ("Paris", "Lima", "Cairo", "Kyoto", "Oslo", "Sydney", "Nairobi", "Toronto", "Madrid", "Delhi")
_KINDS = ("plain", "constrained")


class _Times(NamedTuple):
    first: float
    warm: float


def measure(rounds: int = 3) -> list[Figure]:
    starts = {title: partial(servers.served, engine) for engine, title in servers.TITLES.items()}
    starts["bare vLLM"] = partial(servers.bare, "vllm")
    results = alternate({title: partial(_after_start, start) for title, start in starts.items()}, rounds)
    figures = []
    for title, runs in results.items():
        for kind in _KINDS:
            first, warm = [run[kind].first for run in runs], [run[kind].warm for run in runs]
            figure = Figure(
                what=f"First token of the first {kind} request, {title}",
                against="the warm median",
                values=ratios(first, warm),
                behind=medians(first, warm, "ms"),
                at_most=1.3 if title in servers.TITLES.values() else None,
            )
            figures.append(figure)
    return figures


def _after_start(start: Callable[[], AbstractContextManager[Server]]) -> dict[str, _Times]:
    times: dict[str, list[float]] = {kind: [] for kind in _KINDS}
    with httpx.Client(timeout=300, trust_env=False) as client, start() as server:
        client.get(f"{server.url}/v1/models").raise_for_status()  # The client's own first use is not the server's.
        for city in _CITIES:
            times["plain"].append(_milliseconds(client, server, f"{city} is a city. Why do people visit it?", {}))
            schema = {"response_format": _response_format(city)}
            times["constrained"].append(_milliseconds(client, server, f"As JSON: {city}, and what it is like.", schema))
    return {kind: _Times(first, statistics.median(rest)) for kind, (first, *rest) in times.items()}


def _response_format(city: str) -> dict[str, object]:
    properties = {"name": {"type": "string"}, "people": {"type": "integer"}, f"near_{city}": {"type": "boolean"}}
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    return {"type": "json_schema", "json_schema": {"name": "city", "schema": schema}}


def _milliseconds(client: httpx.Client, server: Server, prompt: str, fields: Mapping[str, object]) -> float:
    body = {"model": servers.MODEL, "messages": [{"role": "user", "content": prompt}], "max_tokens": 4, "stream": True}
    arrivals = []
    began = time.perf_counter()
    with client.stream("POST", f"{server.url}/v1/chat/completions", json={**body, "temperature": 0, **fields}) as reply:
        for line in reply.iter_lines():
            choices = json.loads(line.removeprefix("data: ")).get("choices", ()) if line.startswith("data: {") else ()
            if any(choice["delta"].get("content") for choice in choices):
                arrivals.append(time.perf_counter())
    if not arrivals:
        raise BenchmarkError(f"{server.url} answered {reply.status_code} and sent no token")
    return 1000 * (arrivals[0] - began)
