"""The Transformers worker at 8 concurrent requests, against `transformers serve` and vLLM, and what a schema costs it.

All compute in float32, and are asked for replies of the same length. The first two get one thread, and vLLM takes all
cores but one. The worker is asked through the front. Only one of them works at a time.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx

from benchmarks import servers
from benchmarks.figures import BenchmarkError, Figure, alternate, medians, ratios
from benchmarks.servers import Server
from testbed import engines, model

_TOKENS = 64
_CITIES = ("Paris", "Lima", "Cairo", "Kyoto", "Oslo", "Sydney", "Nairobi", "Toronto")
_SIGHT = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "about": {"type": "string", "maxLength": 200},
        "year": {"type": "integer"},
    },
    "required": ["name", "about", "year"],
}
# More items than a reply has tokens for, so that none ends early.
_SCHEMA = {"type": "array", "items": _SIGHT, "minItems": 500}


def measure(rounds: int = 3) -> list[Figure]:
    command: list[str | Path] = [
        *(engines.python_for("transformers", "transformers-serve"), "-m", "transformers.cli.transformers", "serve"),
        *(model.folder(), "--continuous-batching", "--device=cpu", "--dtype=float32", "--host=127.0.0.1"),
    ]
    env = {**engines.ENVIRONMENT["transformers"], "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    with (
        servers.bare("vllm", dtype="float32") as vllm,
        servers.served("transformers") as worker,
        servers.running(command, env) as peer,
    ):
        greedy = partial(_tokens_per_second, worker, temperature=0)
        sampled = partial(_tokens_per_second, worker, temperature=0.7, top_p=0.9)
        sides = {
            "transformers serve": partial(_tokens_per_second, peer, temperature=0, model=str(model.folder())),
            "vLLM": partial(_tokens_per_second, vllm, temperature=0),
            "greedy": greedy,
            "greedy, schema": partial(greedy, json_schema=_SCHEMA),
            "greedy, undescribed": partial(greedy, json_schema=_SCHEMA, describe_constraint=False),
            "top_p": partial(sampled, ignore_eos=True),
            "top_p, schema": partial(sampled, json_schema=_SCHEMA),
        }
        for warm in sides.values():
            warm()
        rates = alternate(sides, rounds)

    def figure(what: str, ours: str, against: str, theirs: str, at_least: float | None) -> Figure:
        return Figure(
            what=f"Worker's tokens per second{what}",
            against=against,
            values=ratios(rates[ours], rates[theirs]),
            behind=medians(rates[ours], rates[theirs], "tokens/s"),
            at_least=at_least,
        )

    return [
        figure(", 8 requests", "greedy", "`transformers serve`", "transformers serve", 1),
        figure(", 8 requests", "greedy", "vLLM on the CPU", "vLLM", None),
        figure(" under a schema, greedy", "greedy, schema", "no schema", "greedy", 0.9),
        figure(
            " under a schema, greedy, `describe_constraint: false`", "greedy, undescribed", "no schema", "greedy", 0.9
        ),
        figure(" under a schema, `top_p`", "top_p, schema", "no schema", "top_p", 0.9),
    ]


def _tokens_per_second(server: Server, **fields: object) -> float:
    def ask(city: str) -> None:
        messages = [{"role": "user", "content": f"Describe twenty sights of {city} at length, as JSON."}]
        body = {"model": servers.MODEL, "messages": messages, "max_tokens": _TOKENS, **fields}
        reply = client.post(f"{server.url}/v1/chat/completions", json=body)
        if not reply.is_success or reply.json()["usage"]["completion_tokens"] != _TOKENS:
            raise BenchmarkError(f"{server.url} did not write {_TOKENS} tokens: {reply.text[-500:]}")

    with httpx.Client(timeout=300, trust_env=False) as client, ThreadPoolExecutor(len(_CITIES)) as callers:
        began = time.perf_counter()
        list(callers.map(ask, _CITIES))
        return len(_CITIES) * _TOKENS / (time.perf_counter() - began)
