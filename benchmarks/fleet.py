"""A simulation of 100 replicas behind two routers: how even the load is, and how much of each prompt is in a cache.

The routers' reading of a request and their policies are the real ones. A replica is a model of one: it keeps its most
recently used messages, and is slower the more it has to do. A few applications have most of the conversations.
"""

import heapq
import itertools
import random
import statistics
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import msgspec

from benchmarks.figures import Figure, alternate, medians, ratios
from textgen_runtime.router import question
from textgen_runtime.router.policies import least_load
from textgen_runtime.router.policies.prefix import Prefix
from textgen_runtime.router.policies.target import Target
from textgen_runtime.server.api import route_for

_REPLICAS, _ROUTERS, _APPLICATIONS = 100, 2, 500
_CONVERSATIONS_A_SECOND, _MOST_TURNS, _THINKING_SECONDS = 40, 8, 10
_SYSTEM_TOKENS, _TURN_TOKENS, _CACHE_TOKENS = 2000, 400, 100_000
_PREFILL_TOKENS_A_SECOND, _REPLY_SECONDS, _SLOWDOWN_FOR_EACH_OPEN = 5000, 5, 0.02
_PHASE_SECONDS = 100  # of each of three: the caches fill, the replicas stay, and they come and go
# In the last phase, at even intervals: a fifth of the replicas go, as many come, and then as many are replaced.
_CHANGES = [-1] * 20 + [1] * 20 + [1, -1] * 20
_PHASES = ("steady", "as they come and go")
_CHAT = route_for("/v1/chat/completions")


class _Outcome(NamedTuple):
    cached: float
    """The percentage of the prompts' tokens."""
    busiest: float
    """The open requests of the busiest replica over the mean, averaged over each second."""


@dataclass(slots=True)
class _Tally:
    tokens: int = 0
    cached: int = 0
    busiest: list[float] = field(default_factory=list)


class _Replica:
    def __init__(self) -> None:
        self.open = 0
        self._cache: OrderedDict[str, int] = OrderedDict()
        self._tokens = 0

    def prefill(self, prompt: Sequence[tuple[str, int]]) -> int:
        """Returns how many tokens of these named parts it had. As in an engine, a prompt is evicted from its end."""
        cached = sum(tokens for _, tokens in itertools.takewhile(lambda part: part[0] in self._cache, prompt))
        for name, tokens in reversed(prompt):
            self._tokens += tokens - self._cache.pop(name, 0)
            self._cache[name] = tokens
        while self._tokens > _CACHE_TOKENS:
            self._tokens -= self._cache.popitem(last=False)[1]
        return cached


class _Pod(Target):
    """One router's view of a replica."""

    def __init__(self, address: str, replica: _Replica) -> None:
        super().__init__(address)
        self.replica = replica


class _Router:
    def __init__(self, policy: str) -> None:
        self.pods: list[_Pod] = []
        self._prefix = Prefix() if policy == "prefix" else None
        self._turns = itertools.count()

    def choose(self, body: bytes) -> _Pod:
        if self._prefix:
            return self._prefix.choose(self.pods, question.read(_CHAT, body))
        return least_load.choose(self.pods, next(self._turns))


class _Simulation:
    def __init__(self, policy: str, seed: int) -> None:
        self._draw = random.Random(seed)
        self._routers = [_Router(policy) for _ in range(_ROUTERS)]
        self._popularity = list(itertools.accumulate(1 / rank for rank in range(1, _APPLICATIONS + 1)))
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._numbers = itertools.count(seed << 32)
        self._now = 0.0
        self._tallies = [_Tally() for _ in range(1 + len(_PHASES))]

    def run(self) -> list[_Outcome]:
        """Returns an outcome for each of `_PHASES`."""
        end = len(self._tallies) * _PHASE_SECONDS
        for _ in range(_REPLICAS):
            self._add_replica()
        for number, change in enumerate(_CHANGES):
            at = end - _PHASE_SECONDS * (1 - number / len(_CHANGES))
            self._after(at, self._add_replica if change > 0 else self._remove_replica)
        for second in range(_PHASE_SECONDS, end):
            self._after(second, self._sample)
        self._begin_conversation()
        while self._events[0][0] < end:
            self._now, _, happen = heapq.heappop(self._events)
            happen()
        return [_Outcome(100 * each.cached / each.tokens, statistics.mean(each.busiest)) for each in self._tallies[1:]]

    @property
    def _tally(self) -> _Tally:
        return self._tallies[int(self._now // _PHASE_SECONDS)]

    def _after(self, seconds: float, happen: Callable[[], None]) -> None:
        heapq.heappush(self._events, (self._now + seconds, next(self._numbers), happen))

    def _add_replica(self) -> None:
        address, replica = f"pod-{next(self._numbers)}", _Replica()
        for router in self._routers:
            router.pods.append(_Pod(address, replica))

    def _remove_replica(self) -> None:
        index = self._draw.randrange(len(self._routers[0].pods))
        for router in self._routers:
            del router.pods[index]

    def _sample(self) -> None:
        loads = [pod.replica.open for pod in self._routers[0].pods]
        self._tally.busiest.append(max(loads) / statistics.mean(loads))

    def _begin_conversation(self) -> None:
        self._after(self._draw.expovariate(_CONVERSATIONS_A_SECOND), self._begin_conversation)
        [application] = self._draw.choices(range(_APPLICATIONS), cum_weights=self._popularity)
        self._ask([(f"application {application}.", _SYSTEM_TOKENS)], self._draw.randint(1, _MOST_TURNS))

    def _ask(self, earlier: list[tuple[str, int]], turns: int) -> None:
        prompt = [*earlier, (f"turn {next(self._numbers)}.", _TURN_TOKENS)]
        pod = self._draw.choice(self._routers).choose(_body(prompt))
        tokens, cached = sum(tokens for _, tokens in prompt), pod.replica.prefill(prompt)
        self._tally.tokens += tokens
        self._tally.cached += cached
        alone = (tokens - cached) / _PREFILL_TOKENS_A_SECOND + self._draw.expovariate(1 / _REPLY_SECONDS)
        self._after(
            alone * (1 + _SLOWDOWN_FOR_EACH_OPEN * pod.replica.open), partial(self._end, pod, prompt, turns - 1)
        )
        pod.open += 1
        pod.replica.open += 1

    def _end(self, pod: _Pod, prompt: list[tuple[str, int]], turns: int) -> None:
        pod.open -= 1
        pod.replica.open -= 1
        if turns:
            self._after(self._draw.expovariate(1 / _THINKING_SECONDS), partial(self._ask, prompt, turns))


def _body(prompt: Sequence[tuple[str, int]]) -> bytes:
    (system, tokens), *turns = prompt
    messages = [{"role": "system", "content": system.ljust(4 * tokens)}]
    for text, _ in turns:
        messages += [{"role": "user", "content": text}, {"role": "assistant", "content": "Yes."}]
    return msgspec.json.encode({"messages": messages[:-1]})


def measure(rounds: int = 3) -> list[Figure]:
    def next_round(policy: str) -> Callable[[], list[_Outcome]]:
        seeds = itertools.count()
        return lambda: _Simulation(policy, next(seeds)).run()

    results = alternate({policy: next_round(policy) for policy in ("prefix", "leastLoad")}, rounds).values()
    figures = []
    for number, phase in enumerate(_PHASES):
        sides = [[run[number] for run in runs] for runs in results]
        for what, unit, (ours, theirs) in (
            ("Cached prompt tokens", "%", [[each.cached for each in side] for side in sides]),
            ("Busiest replica's load", "times the mean", [[each.busiest for each in side] for side in sides]),
        ):
            figure = Figure(
                what=f"{what} under `prefix`, {_REPLICAS} simulated replicas, {phase}",
                against="`leastLoad`",
                values=ratios(ours, theirs),
                behind=medians(ours, theirs, unit),
            )
            figures.append(figure)
    return figures
