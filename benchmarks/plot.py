"""What became of the replies, as one stacked bar for each side."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.judging import Outcome

# The colours stay apart for colour-blind readers.
_BANDS = {
    "valid": ("#0072b2", (Outcome.VALID,)),
    "truncated": ("#c8c8c8", (Outcome.TRUNCATED,)),
    "refused (4xx)": ("#e69f00", (Outcome.REFUSED, Outcome.VIOLATION)),
    "server error": ("#cc79a7", (Outcome.SERVER_ERROR, Outcome.NO_REPLY)),
    "silently invalid": ("#b03000", (Outcome.SILENTLY_INVALID,)),
    "unjudged": ("#555555", (Outcome.UNJUDGED,)),
}


def outcomes(sides: Mapping[str, Counter[Outcome]], file: Path) -> None:
    figure = Figure(figsize=(9, 1.1 + 0.45 * len(sides)), layout="constrained")
    axes = figure.subplots()
    totals = [counts.total() for counts in sides.values()]
    starts = [0.0] * len(sides)
    for label, (colour, kinds) in _BANDS.items():
        replies = [sum(counts[kind] for kind in kinds) for counts in sides.values()]
        if not any(replies):
            continue
        widths = [100 * count / total for count, total in zip(replies, totals, strict=True)]
        bars = axes.barh(list(sides), widths, left=starts, color=colour, label=label)
        numbers = [str(count) if width > 1 else "" for count, width in zip(replies, widths, strict=True)]
        light = label in ("truncated", "refused (4xx)", "server error")
        axes.bar_label(bars, numbers, label_type="center", color="black" if light else "white", fontsize=9)
        starts = [start + width for start, width in zip(starts, widths, strict=True)]
    axes.set(xlim=(0, 100), xlabel="% of the replies, one for each schema; the bars give their numbers")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(_BANDS), frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "textgen"}):
        figure.savefig(file, metadata={"Date": None, "Creator": None})
