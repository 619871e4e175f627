"""Valid replies under real-world schemas through the front, against the same engine process asked directly.

The engine has its default grammar settings and its default sampling. Each round takes a share of the schemas of its
own, because an engine that had compiled a grammar before would be quicker with it.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from benchmarks import cases, plot, servers
from benchmarks.cases import Case, Run
from benchmarks.figures import BenchmarkError, Figure, alternate, medians, ratios
from benchmarks.judging import Outcome

# On a CPU, vLLM 0.32 dies of a request that has a seed if it computes the prompt in chunks.
_FLAGS = {"vllm": ("--no-enable-chunked-prefill",), "sglang": ()}
# SGLang's test build is about three times slower, so it gets every third schema.
_STRIDES = {"vllm": 1, "sglang": 3}


def measure(file: Path, folder: Path, rounds: int = 3) -> list[Figure]:
    """Leaves a plot, and every reply, in `folder`."""
    every = cases.read(file)
    figures = []
    runs: dict[str, list[Run]] = {}
    for name, flags in _FLAGS.items():
        title = servers.TITLES[name]
        shares = [every[:: _STRIDES[name]][number::rounds] for number in range(rounds)]
        with servers.bare(name, *flags) as engine, servers.front(engine, name) as front:
            sides = {f"{title}, bare": _in_turn(engine.url, shares), f"{title}, textgen": _in_turn(front.url, shares)}
            results = alternate(sides, rounds)
        # In a new process, since the first has by now compiled every grammar of ours.
        with servers.bare(name, *flags) as engine, servers.front(engine, name) as front:
            finished = [asyncio.run(cases.ask(front.url, share, on_limit="finish")) for share in shares]
        bare, ours = results.values()
        runs |= results | {f"{title}, on_limit": finished}
        (folder / "replies-in-full.json").write_bytes(msgspec.json.encode(runs))
        figures += [*_figures(title, bare, ours), *_finished(title, bare, finished)]
    plot.outcomes({side: _total(each) for side, each in runs.items()}, folder / "replies.svg")
    return figures


def _in_turn(url: str, shares: Sequence[Sequence[Case]]) -> Callable[[], Run]:
    pending = iter(shares)
    return lambda: asyncio.run(cases.ask(url, next(pending)))


def _total(runs: Sequence[Run]) -> Counter[Outcome]:
    return sum((run.counts for run in runs), Counter())


def _finished(engine: str, bare: Sequence[Run], ours: Sequence[Run]) -> list[Figure]:
    counts, shortened = _total(ours), sum(reply.shortened for run in ours for reply in run.replies)
    setting = f'{engine} with `on_limit: "finish"`'
    return [
        Figure(
            what=f"Valid replies on {setting}",
            values=[counts[Outcome.VALID]],
            unit="",
            behind=f"of {counts.total()}; {shortened} shortened, {counts[Outcome.SILENTLY_INVALID]} silently invalid",
            at_least=round(counts.total() * 29 / 30),
        ),
        _per_second(setting, engine, bare, ours, at_least=1.6),
    ]


def _per_second(setting: str, engine: str, bare: Sequence[Run], ours: Sequence[Run], at_least: float) -> Figure:
    own, theirs = ([run.counts[Outcome.VALID] / run.seconds for run in runs] for runs in (ours, bare))
    return Figure(
        what=f"Valid replies per second on {setting}",
        against=f"bare {engine}",
        values=ratios(own, theirs),
        behind=medians(own, theirs, "a second"),
        at_least=at_least,
    )


def _figures(engine: str, bare: Sequence[Run], ours: Sequence[Run]) -> list[Figure]:
    def valid(runs: Sequence[Run]) -> list[int]:
        return [run.counts[Outcome.VALID] for run in runs]

    if not all(valid(bare)):
        raise BenchmarkError(f"bare {engine} gave no valid reply in some round: give more schemas, or fewer rounds")
    invalid = [_total(runs)[Outcome.SILENTLY_INVALID] for runs in (ours, bare)]
    return [
        Figure(
            what=f"Valid replies on {engine}",
            against=f"bare {engine}",
            values=ratios(valid(ours), valid(bare)),
            behind=f"{sum(valid(ours))} against {sum(valid(bare))} of {_total(ours).total()}",
            at_least=1.2,
        ),
        _per_second(engine, engine, bare, ours, at_least=1),
        Figure(
            what=f"Silently invalid replies on {engine}",
            values=invalid[:1],
            unit="",
            behind=f"{invalid[0]} against {invalid[1]}; {_total(ours)[Outcome.UNJUDGED]} of ours unjudged",
            at_most=0,
        ),
    ]
