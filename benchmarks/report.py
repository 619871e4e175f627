"""Figures as a Markdown table, the one that docs/performance.md holds."""

from collections.abc import Iterable

from benchmarks.figures import Figure, short

_HEAD = ("What", "Against", "Median", "Range", "Target", "Behind it")


def table(figures: Iterable[Figure]) -> str:
    rows = [_HEAD, ("---",) * len(_HEAD), *map(_row, figures)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _row(figure: Figure) -> tuple[str, ...]:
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
