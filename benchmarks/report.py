"""Figures as a Markdown table, the one that docs/performance.md holds."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from benchmarks.figures import BenchmarkError, Figure, short
from benchmarks.parts import PARTS

_HEAD = "| Part | What | Against | Median | Range | Target | Behind it |\n|---|---|---|---|---|---|---|\n"


class Page:
    """A Markdown file that holds the table."""

    def __init__(self, path: Path) -> None:
        self._path = path
        if not path.is_file() or _HEAD not in path.read_text():
            raise BenchmarkError(f"{path} has no table that begins with these lines:\n{_HEAD}")

    def replace(self, name: str, figures: Sequence[Figure]) -> None:
        """Gives one benchmark new rows, and keeps those of the others."""
        before, _, after = self._path.read_text().partition(_HEAD)
        lines = after.splitlines(keepends=True)
        old = list(takewhile(lambda line: line.startswith("|"), lines))
        rows = {each: [row for row in old if row.startswith(f"| `{each}` |")] for each in PARTS}
        rows[name] = _rows(name, figures)
        new = [row for each in rows.values() for row in each]
        self._path.write_text("".join([before, _HEAD, *new, *lines[len(old) :]]))

    def show(self, plot: Path) -> None:
        images = self._path.with_name("images")
        images.mkdir(exist_ok=True)
        shutil.copy(plot, images)


def table(results: Mapping[str, Sequence[Figure]]) -> str:
    return _HEAD + "".join(row for name, figures in results.items() for row in _rows(name, figures))


def _rows(name: str, figures: Iterable[Figure]) -> list[str]:
    return [f"| `{name}` | {' | '.join(_cells(figure))} |\n" for figure in figures]


def _cells(figure: Figure) -> tuple[str, ...]:
    def amount(number: str) -> str:
        return f"{number}x" if figure.unit == "x" else f"{number} {figure.unit}".strip()

    def measured(value: float) -> str:
        return short(value) if figure.unit else f"{value:g}"

    low, high = min(figure.values), max(figure.values)
    bounds = {"≤": figure.at_most, "≥": figure.at_least}
    target = ", ".join(f"{sign} {amount(f'{bound:g}')}" for sign, bound in bounds.items() if bound is not None)
    return (
        figure.what,
        figure.against,
        amount(measured(figure.median)),
        f"{measured(low)} to {measured(high)}" if len(figure.values) > 1 else "",
        f"{target}: **missed**" if figure.missed else target,
        figure.behind,
    )
