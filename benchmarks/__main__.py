"""Runs the benchmarks, and prints their figures as a table. Give it an idle machine.

Each runs in a process of its own, so one that fails costs only its own figures. The exit status is 1 if any failed.
A missed target is marked in the table and is no failure: these are measurements, not tests.
"""

import argparse
import importlib
import signal
import subprocess
import sys
from pathlib import Path

import msgspec

from benchmarks import cases, examples, report
from benchmarks.figures import BenchmarkError, Figure
from testbed.cache import CHECKOUT
from testbed.errors import SetupError

_NAMES = (
    "hop",
    "memory",
    "bystander",
    "throughput",
    "replies",
    "accuracy",
    "first_token",
    "startup",
    "fetch",
    "worker",
    "scale",
)
_ON_THE_CLUSTER = ("startup", "scale")
# These benchmarks run only on the caller's files, which the option of this name gives.
_NEEDS = {"replies": "schemas", "accuracy": "examples"}
_ACCURACY_MODEL = "ibm-granite/granite-4.0-350m"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(_NAMES)}")
    parser.add_argument(
        "--schemas", type=Path, metavar="FILE", help="for `replies`: see python -m benchmarks.schemas -h"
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
    parser.add_argument("--here", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in _NAMES]:
        parser.error(f"there is no benchmark {unknown[0]!r}: choose from {', '.join(_NAMES)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error(f"--rounds is {options.rounds}, and must be at least 1")
    lacking = {
        name: f"needs a file of {option}: give --{option}, or {option.upper()}= to make"
        for name, option in _NEEDS.items()
        if not getattr(options, option)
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

    names = options.names or [name for name in _NAMES if name not in lacking]
    results = {name: _in_a_process(name, options.out) for name in names}
    print(report.table(figure for figures in results.values() for figure in figures))
    if not options.names:
        for name, reason in lacking.items():
            print(f"\n`{name}` was left out, because it {reason}.")
    if failed := [name for name, figures in results.items() if not figures]:
        print(f"\nFailed, for the reasons above: {', '.join(failed)}.")
    return int(bool(failed))


def _in_a_process(name: str, folder: Path) -> list[Figure]:
    print(f"{name}:", file=sys.stderr, flush=True)
    wrapper = [str(CHECKOUT / "scripts/with-cluster")] if name in _ON_THE_CLUSTER else []
    with subprocess.Popen([*wrapper, sys.executable, "-m", "benchmarks", f"--here={name}", *sys.argv[1:]]) as process:
        try:
            process.wait()
        except SystemExit:
            process.terminate()
            raise
    return [] if process.returncode else msgspec.json.decode((folder / f"{name}.json").read_bytes(), type=list[Figure])


def _measure(name: str, options: argparse.Namespace) -> None:
    inputs = {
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
