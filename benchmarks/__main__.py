"""Runs the benchmarks, and puts their figures into the table of docs/performance.md. Give it an idle machine.

Each runs in a process of its own, with a time limit, so one that fails costs only its own figures. The exit status
is 1 if any failed. A missed target is marked in the table and is no failure: these are measurements, not tests.
"""

import argparse
import importlib
import signal
import subprocess
import sys
from pathlib import Path

import msgspec

from benchmarks import cases, examples, report
from benchmarks.figures import BenchmarkError, Figure, say
from benchmarks.parts import PARTS
from testbed.cache import CHECKOUT
from testbed.errors import SetupError

_ACCURACY_MODEL = "ibm-granite/granite-4.0-350m"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(PARTS)}")
    parser.add_argument(
        "--schemas", type=Path, metavar="FILE", help="for `replies` and `grammars`: see python -m benchmarks.schemas -h"
    )
    parser.add_argument(
        "--examples",
        type=Path,
        nargs="+",
        metavar="FILE",
        help="for `accuracy`: JSON Lines with `prompt`, `restated`, `choice` or `schema`, and `expected`",
    )
    parser.add_argument("--model", default=_ACCURACY_MODEL, metavar="REPO", help="for `accuracy`; default: %(default)s")
    parser.add_argument("--scores", action="store_true", help="for `accuracy`: also ask with `choice_scores`")
    parser.add_argument("--rounds", type=int, help="default: each benchmark's own")
    parser.add_argument("--out", type=Path, default=CHECKOUT / "build/bench", metavar="FOLDER")
    parser.add_argument("--page", type=Path, default=CHECKOUT / "docs/performance.md", help="the page with the table")
    parser.add_argument("--here", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in PARTS]:
        parser.error(f"there is no benchmark {unknown[0]!r}: choose from {', '.join(PARTS)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error(f"--rounds is {options.rounds}, and must be at least 1")
    lacking = {
        name: f"needs a file of {part.needs}: give --{part.needs}, or {part.needs.upper()}= to make"
        for name, part in PARTS.items()
        if part.needs and not getattr(options, part.needs)
    }
    for name in options.names:
        if name in lacking:
            parser.error(f"`{name}` {lacking[name]}")
    if options.schemas:
        cases.read(options.schemas)  # A bad file should not wait for the benchmarks before its own.
    if options.examples:
        examples.read(options.examples)
    options.out.mkdir(parents=True, exist_ok=True)
    if options.here:
        _measure(options.here, options)
        return 0

    page = report.Page(options.page)
    results = {}
    for name in options.names or [name for name in PARTS if name not in lacking]:
        results[name] = _in_a_process(name, options.out)
        if results[name]:
            page.replace(name, results[name])
            if (plot := options.out / f"{name}.svg").exists():
                page.show(plot)
    print(report.table(results))
    if not options.names:
        for name, reason in lacking.items():
            print(f"\n`{name}` was left out, because it {reason}.")
    if failed := [name for name, figures in results.items() if not figures]:
        print(f"\nFailed, for the reasons above: {', '.join(failed)}.")
    return int(bool(failed))


def _in_a_process(name: str, folder: Path) -> list[Figure]:
    print(f"{name}:", file=sys.stderr, flush=True)
    wrapper = [str(CHECKOUT / "scripts/with-cluster")] if PARTS[name].on_the_cluster else []
    with subprocess.Popen([*wrapper, sys.executable, "-m", "benchmarks", f"--here={name}", *sys.argv[1:]]) as process:
        try:
            process.wait(60 * PARTS[name].minutes)
        except subprocess.TimeoutExpired:
            say(f"stopped at its limit of {PARTS[name].minutes} minutes")
            process.terminate()
        except SystemExit:
            process.terminate()
            raise
    return [] if process.returncode else msgspec.json.decode((folder / f"{name}.json").read_bytes(), type=list[Figure])


def _measure(name: str, options: argparse.Namespace) -> None:
    inputs = {
        "grammars": (options.schemas, options.out),
        "replies": (options.schemas, options.out),
        "accuracy": (options.examples, options.out, options.model, options.scores),
    }.get(name, ())
    rounds = {"rounds": options.rounds} if options.rounds else {}
    figures = importlib.import_module(f"benchmarks.{name}").measure(*inputs, **rounds)
    (options.out / f"{name}.json").write_bytes(msgspec.json.encode(figures))


if __name__ == "__main__":
    # As an exception, so that what was started is stopped on the way out.
    for each in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, lambda number, _: sys.exit(128 + number))
    try:
        sys.exit(main())
    except (BenchmarkError, SetupError) as error:
        sys.exit(f"benchmarks: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
