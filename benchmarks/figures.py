"""What a benchmark returns, and the way of measuring that all of them share.

A machine's speed drifts, so the sides take turns and swap places each round, and a ratio is taken within a round.
"""

import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

_Result = TypeVar("_Result")


class BenchmarkError(Exception):
    """The run proves nothing, as when a side did not do the work that it was timed for."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Figure:
    what: str
    against: str = ""
    values: Sequence[float]
    """One for each round."""
    unit: str = "x"
    """`x` for a ratio, which is always ours over theirs; empty for a count."""
    behind: str = ""
    """The absolute medians behind a ratio, ours first."""
    at_most: float | None = None
    at_least: float | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    @property
    def missed(self) -> bool:
        too_high = self.at_most is not None and self.median > self.at_most
        return too_high or (self.at_least is not None and self.median < self.at_least)


def alternate(sides: Mapping[str, Callable[[], _Result]], rounds: int) -> dict[str, list[_Result]]:
    results: dict[str, list[_Result]] = {name: [] for name in sides}
    for number in range(rounds):
        for name in reversed(list(sides)) if number % 2 else sides:
            say(f"round {number + 1} of {rounds}: {name}")
            results[name].append(sides[name]())
    return results


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    return [own / other for own, other in zip(ours, theirs, strict=True)]


def medians(ours: Sequence[float], theirs: Sequence[float], unit: str) -> str:
    return f"{short(statistics.median(ours))} against {short(statistics.median(theirs))} {unit}"


def short(value: float) -> str:
    """Three digits or so, which is all that these measurements hold."""
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"


def say(progress: str) -> None:
    print(f"  {progress}", file=sys.stderr, flush=True)
