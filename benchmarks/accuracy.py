"""Right answers to labelled examples through the front, against the same vLLM process asked directly.

Answers are greedy, so asking again would show no spread. Each round is instead a share of the examples.
"""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from benchmarks import answers, examples, servers
from benchmarks.answers import Answer, Wording
from benchmarks.examples import Example
from benchmarks.figures import Figure, ratios, say

_TITLES: Mapping[Wording, str] = {"prompt": "constraint not restated", "restated": "constraint restated"}
_TARGETS: Mapping[Wording, float] = {"prompt": 1.3, "restated": 1}


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """What each side answered to one wording of one example."""

    set: str
    line: int
    wording: Wording
    example: Example
    bare: Answer
    ours: Answer
    scored: Answer | None = None
    """Our answer with `choice_scores`, where that was asked for."""


def measure(files: Sequence[Path], folder: Path, repo: str, scores: bool, rounds: int = 3) -> list[Figure]:
    """Leaves every reply in `folder`, as soon as all sides have answered its set."""
    sets = examples.read(files)
    results: list[Result] = []
    with (
        servers.bare("vllm", repo=repo) as engine,
        servers.front(engine, repo=repo) as front,
        (folder / "accuracy-in-full.jsonl").open("wb") as kept,
    ):
        for batch in compare(engine.url, front.url, sets, scores):
            kept.write(msgspec.json.Encoder().encode_lines(batch))
            kept.flush()
            results += batch
    return figures(results, rounds)


def compare(bare: str, ours: str, sets: Mapping[str, Mapping[int, Example]], scores: bool) -> Iterator[list[Result]]:
    """Yields the results for one set in one wording at a time, from the servers at the two URLs."""
    for name, lines in sets.items():
        choices = {line: example for line, example in lines.items() if scores and example.choice}
        for wording, title in _TITLES.items():
            theirs = _ask(f"{name}, {title}, bare", bare, lines, wording)
            own = _ask(f"{name}, {title}, textgen", ours, lines, wording)
            scored = _ask(f"{name}, {title}, choice_scores", ours, choices, wording, scores=True) if choices else {}
            yield [
                Result(
                    set=name,
                    line=line,
                    wording=wording,
                    example=example,
                    bare=theirs[line],
                    ours=own[line],
                    scored=scored.get(line),
                )
                for line, example in lines.items()
            ]


def _ask(
    title: str, url: str, lines: Mapping[int, Example], wording: Wording, *, scores: bool = False
) -> dict[int, Answer]:
    given = asyncio.run(answers.ask(url, lines, wording, scores=scores))
    say(f"{title}: {sum(answer.score for answer in given.values()):g} of {len(given)} right")
    if failures := [answer.failure for answer in given.values() if answer.failure]:
        say(f"{len(failures)} failed, the first with: {failures[0]}")
    return given


def figures(results: Sequence[Result], rounds: int) -> list[Figure]:
    """Returns the ratios over all sets and for each, and a count of the requests that failed."""
    # In this order, the shares get each set and each label in nearly equal parts.
    ordered = sorted(results, key=lambda result: (result.set, str(result.example.expected)))
    found: list[Figure] = []
    for wording, title in _TITLES.items():
        every = [result for result in ordered if result.wording == wording]
        found += _of_group(f"all sets, {title}", every, rounds, _TARGETS[wording])
        for name in dict.fromkeys(result.set for result in results):
            found += _of_group(f"{name}, {title}", [result for result in every if result.set == name], rounds)
    return [*found, _failures(results)]


def _of_group(title: str, results: Sequence[Result], rounds: int, target: float | None = None) -> Iterator[Figure]:
    yield _ratio(f"Right answers, {title}", [(each.ours, each.bare) for each in results], rounds, target)
    if pairs := [(each.scored, each.bare) for each in results if each.scored]:
        yield _ratio(f"Right choices with `choice_scores`, {title}", pairs, rounds, None)


def _ratio(what: str, pairs: Sequence[tuple[Answer, Answer]], rounds: int, target: float | None) -> Figure:
    """Each pair is our answer and the bare engine's."""
    shares = [pairs[number::rounds] for number in range(rounds)]
    ours = [sum(own.score for own, _ in share) for share in shares]
    bare = [sum(other.score for _, other in share) for share in shares]
    behind = f"{sum(ours):g} against {sum(bare):g} of {len(pairs)}"
    if not any(bare):
        return Figure(what=what, against="bare vLLM", values=[sum(ours)], unit="", behind=f"{behind}, so no ratio")
    whole = sum(ours) / sum(bare)
    # A share in which the bare engine has nothing right has no ratio, and the whole then stands alone.
    values = ratios(ours, bare) if all(bare) else [whole]
    return Figure(what=what, against="bare vLLM", values=values, behind=f"{behind}: {whole:.2f}x", at_least=target)


def _failures(results: Sequence[Result]) -> Figure:
    bare = sum(bool(each.bare.failure) for each in results)
    ours = sum(bool(answer.failure) for each in results for answer in (each.ours, each.scored) if answer)
    return Figure(
        what="Failed requests, counted as wrong answers",
        values=[ours + bare],
        unit="",
        behind=f"{ours} of ours and {bare} of bare vLLM's",
        at_most=0,
    )
