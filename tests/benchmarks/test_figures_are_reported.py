import os
import subprocess
import sys
from collections import Counter

import pytest

from benchmarks import plot
from benchmarks.figures import Figure, alternate
from benchmarks.judging import Outcome
from benchmarks.report import Page, table
from tests.support.manifests import CHECKOUT


def bench(*arguments):
    command = [sys.executable, "-m", "benchmarks", *arguments]
    env = {**os.environ, "PYTHONPATH": f"{os.environ.get('PYTHONPATH', '.')}:scripts"}
    return subprocess.run(command, cwd=CHECKOUT, env=env, capture_output=True, text=True)


def test_sides_swap_places_each_round_and_keep_their_own_results():
    turns = iter(range(6))
    assert alternate({"a": lambda: next(turns), "b": lambda: next(turns)}, 3) == {"a": [0, 3, 4], "b": [1, 2, 5]}


@pytest.mark.parametrize(
    ("figure", "row"),
    [
        ({"values": [1.0, 1.2, 9.0], "at_most": 1.25}, "1.20x | 1.00 to 9.00 | ≤ 1.25x |"),
        ({"values": [1.0, 1.3, 1.3], "at_most": 1.25}, "1.30x | 1.00 to 1.30 | ≤ 1.25x: **missed** |"),
        ({"values": [0.96], "at_least": 0.97}, "0.96x |  | ≥ 0.97x: **missed** |"),
        ({"values": [1], "unit": "", "at_most": 0}, "| 1 |  | ≤ 0: **missed** |"),
        ({"values": [91.23], "unit": "MB"}, "91.2 MB |  |  |"),
    ],
)
def test_a_target_is_held_against_the_median(figure, row):
    assert row in table({"hop": [Figure(what="It", **figure)]})


def test_a_benchmark_replaces_its_own_rows_of_the_manual_and_nothing_else(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text(manual := (CHECKOUT / "docs/performance.md").read_text())
    Page(page).replace("throughput", [Figure(what="It", values=[2.0])])

    (old,) = (line for line in manual.splitlines() if line.startswith("| `throughput` | Tokens per second"))
    assert page.read_text() == manual.replace(old, "| `throughput` | It |  | 2.00x |  |  |  |")


def test_a_plot_goes_where_the_manual_shows_it(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text(manual := (CHECKOUT / "docs/performance.md").read_text())
    (tmp_path / "replies.svg").write_text("<svg/>")
    Page(page).show(tmp_path / "replies.svg")

    assert "](images/replies.svg)" in manual
    assert (tmp_path / "images/replies.svg").read_text() == "<svg/>"


def test_the_plot_leaves_out_no_reply(tmp_path):
    counts = Counter({outcome: 2**number for number, outcome in enumerate(Outcome, 5)})
    assert sorted(kind for _, kinds in plot._BANDS.values() for kind in kinds) == sorted(Outcome)
    plot.outcomes({"bare": counts}, tmp_path / "plot.svg")
    assert f">{counts[Outcome.SILENTLY_INVALID]}<" in (tmp_path / "plot.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["hopp"], "there is no benchmark 'hopp'"),
        (["replies"], "needs a file of schemas"),
        (["--schemas=README.md"], "cannot read README.md"),
        (["accuracy"], "needs a file of examples"),
        (["accuracy", "--examples", "README.md"], "README.md, line 1: "),
        (["hop", "--page=README.md"], "README.md has no table"),
        (["--rounds=0"], "at least 1"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_measured(arguments, complaint):
    done = bench(*arguments)
    assert done.returncode
    assert complaint in done.stderr
    assert "round 1" not in done.stderr
