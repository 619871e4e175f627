"""The time to the first token on two vLLM replicas, with more shared prefixes than one's cache holds.

Each side gets prefixes of its own, is asked each once to fill the caches, and is then timed on further questions about
them, in random order. The prompts are raw, since vllm-router's cache-aware policy does not read a chat's messages.
"""

import asyncio
import contextlib
import os
import random
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import aiohttp
import uvloop

from benchmarks import replicas, servers
from benchmarks.figures import BenchmarkError, Figure, alternate, medians, ratios, say
from benchmarks.servers import Server

_CLIENTS = 4
_PREFIXES, _CACHED_PREFIXES = 16, 11  # in all, and as many as one replica's cache holds
_QUESTIONS = 2  # that are timed, about each prefix
_UNRELATED = 16
_BLOCK_TOKENS, _PREFIX_TOKENS, _QUESTION_TOKENS = 32, 160, 8
_WORDS = (  # each is one token
    *("water", "house", "light", "world", "school", "family", "number", "people", "market", "garden", "letter"),
    *("window", "winter", "summer", "forest", "island", "doctor", "animal", "street", "music", "paper", "river"),
)
_OURS, _SERVICE, _LEAST_LOAD, _PEER = "`prefix`", "a plain Service", "`leastLoad`", "vllm-router, cache-aware"


class _Reply(NamedTuple):
    milliseconds: float
    cached: float
    """The share of its prompt's tokens that the engine found in its cache."""


def measure(rounds: int = 3) -> list[Figure]:
    draw = random.Random(0)
    with contextlib.ExitStack() as stack:
        two = stack.enter_context(replicas.running(_engines(stack)))
        sides = {
            _OURS: [stack.enter_context(two.router("prefix"))],
            _PEER: [stack.enter_context(servers.vllm_router("cache_aware", two.fronts))],
            _LEAST_LOAD: [stack.enter_context(two.router("leastLoad"))],
            _SERVICE: two.fronts,
        }
        for front in two.fronts:  # an engine's first request is slow
            _ask([front], [_text(draw, _PREFIX_TOKENS)], draw)
        shared = alternate({name: partial(_shared, side, draw) for name, side in sides.items()}, rounds)
        sides[_OURS] = [stack.enter_context(two.router("prefix"))]  # The first has learnt that prompts come again.
        unrelated = alternate({name: partial(_unrelated, sides[name], draw) for name in (_OURS, _LEAST_LOAD)}, rounds)
    return [
        _figure("shared prefixes", shared, _SERVICE, 0.5),
        _figure("shared prefixes", shared, _LEAST_LOAD, 1),
        _figure("shared prefixes", shared, _PEER, 1),
        _figure("unrelated prompts", unrelated, _LEAST_LOAD, 1),
    ]


def _engines(stack: contextlib.ExitStack) -> list[Server]:
    """Two that start together, each bound to a core of its own."""
    if len(cores := sorted(os.sched_getaffinity(0))) < 2:
        raise BenchmarkError("two replicas need two cores")
    # vLLM keeps one block empty, and each request under way has one for its question.
    blocks = _CACHED_PREFIXES * _PREFIX_TOKENS // _BLOCK_TOKENS + 1 + _CLIENTS // 2
    flags = (
        *("--max-model-len=256", "--max-num-batched-tokens=512", "--enable-prompt-tokens-details"),
        *(f"--block-size={_BLOCK_TOKENS}", f"--num-gpu-blocks-override={blocks}"),
    )
    bindings = [{"VLLM_CPU_OMP_THREADS_BIND": str(core)} for core in cores[:2]]
    starts = [servers.bare("vllm", *flags, dtype="float32", env=binding) for binding in bindings]
    with ThreadPoolExecutor() as threads:
        return list(threads.map(stack.enter_context, starts))


def _figure(what: str, results: dict[str, list[_Reply]], against: str, target: float) -> Figure:
    ours, theirs = ([each.milliseconds for each in results[name]] for name in (_OURS, against))
    cached = ([100 * each.cached for each in results[name]] for name in (_OURS, against))
    return Figure(
        what=f"First token under {_OURS}, {what}",
        against=against,
        values=ratios(ours, theirs),
        behind=f"{medians(ours, theirs, 'ms')}; {medians(next(cached), next(cached), '% cached')}",
        at_most=target,
    )


def _shared(side: Sequence[Server], draw: random.Random) -> _Reply:
    prefixes = [_text(draw, _PREFIX_TOKENS) for _ in range(_PREFIXES)]
    _ask(side, prefixes, draw)
    return _mean(_ask(side, draw.sample(prefixes * _QUESTIONS, _PREFIXES * _QUESTIONS), draw))


def _unrelated(side: Sequence[Server], draw: random.Random) -> _Reply:
    return _mean(_ask(side, [_text(draw, _PREFIX_TOKENS) for _ in range(_UNRELATED)], draw))


def _mean(replies: Sequence[_Reply]) -> _Reply:
    mean = _Reply(*map(statistics.mean, zip(*replies, strict=True)))
    say(f"{mean.milliseconds:.0f} ms, {mean.cached:.0%} cached")
    return mean


def _text(draw: random.Random, tokens: int) -> str:
    return "".join(f" {word}" for word in draw.choices(_WORDS, k=tokens))


def _ask(side: Sequence[Server], prefixes: Sequence[str], draw: random.Random) -> list[_Reply]:
    """A new question about each. Where a side has several addresses, each request takes one at random."""
    return uvloop.run(_send([(draw.choice(side).url, each + _text(draw, _QUESTION_TOKENS)) for each in prefixes]))


async def _send(requests: Sequence[tuple[str, str]]) -> list[_Reply]:
    clients = asyncio.Semaphore(_CLIENTS)

    async def one(url: str, prompt: str) -> _Reply:
        body = {"model": servers.MODEL, "prompt": prompt, "max_tokens": 1, "temperature": 0}
        async with clients:
            began = time.perf_counter()
            async with session.post(f"{url}/v1/completions", json=body) as response:
                if response.status != 200:
                    raise BenchmarkError(f"{url} answered {response.status}: {await response.text()}")
                usage = (await response.json())["usage"]
            milliseconds = 1000 * (time.perf_counter() - began)
        if usage["prompt_tokens"] != _PREFIX_TOKENS + _QUESTION_TOKENS:
            raise BenchmarkError(f"a prompt has {usage['prompt_tokens']} tokens, which the caches are not sized for")
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
        return _Reply(milliseconds, cached / usage["prompt_tokens"])

    async with aiohttp.ClientSession() as session:
        return await asyncio.gather(*(one(*each) for each in requests))
