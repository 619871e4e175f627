"""Tries a file of JSON Schemas on the check, or on a server of your own.

Each line of the file is {"id": ..., "schema": ..., "tests": [{"valid": true, "data": ...}, ...]}; `tests` is optional.
With no URL, this lowers each schema and checks its labelled instances. With one, it asks for a reply under each schema.
It exits with 1 if a verdict was wrong or the server failed.
"""

import argparse
import asyncio
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import cases
from benchmarks.figures import BenchmarkError
from benchmarks.judging import Outcome
from textgen_runtime.constraints.parse import parse
from textgen_runtime.constraints.types import Constraint, ConstraintError, Kind

_FAULTS = {"wrongly passed", "wrongly failed", Outcome.SILENTLY_INVALID, Outcome.SERVER_ERROR, Outcome.NO_REPLY}
_USUAL = {"accepted", "rightly passed", "rightly failed", Outcome.VALID, Outcome.TRUNCATED}


@dataclass(frozen=True, slots=True)
class _Verdict:
    id: str
    outcome: str
    text: str = ""


def _offline(case: cases.Case) -> Iterator[_Verdict]:
    try:
        parsed = parse(Constraint(Kind.SCHEMA, bytes(case.schema).decode()))
        parsed.lower()
    except ConstraintError as error:
        yield _Verdict(case.id, "refused", str(error))
        return
    yield _Verdict(case.id, "accepted")
    for test in case.tests:
        violation = parsed.check(text := bytes(test.data).decode())
        how = "rightly" if (violation is None) == test.valid else "wrongly"
        yield _Verdict(case.id, f"{how} {'passed' if violation is None else 'failed'}", violation or text)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--url", help="of textgen, or of a bare engine")
    parser.add_argument("--temperature", type=float, help="default: the server's")
    parser.add_argument("--on-limit", choices=("cut", "finish"), help="textgen's field of that name")
    options = parser.parse_args(arguments)
    verdicts: Sequence[_Verdict | cases.Reply]
    try:
        every = cases.read(options.file)
        if options.url:
            url = options.url.rstrip("/").removesuffix("/v1")
            verdicts = asyncio.run(
                cases.ask(url, every, temperature=options.temperature, on_limit=options.on_limit)
            ).replies
        else:
            verdicts = [verdict for case in every for verdict in _offline(case)]
    except BenchmarkError as error:
        parser.error(str(error))
    for verdict in verdicts:
        if verdict.outcome not in _USUAL:
            print(f"{verdict.id}: {verdict.outcome}: {verdict.text[:300]!r}")
    counts = Counter(verdict.outcome for verdict in verdicts)
    for outcome, count in counts.most_common():
        print(f"{count:6} {outcome}")
    if shortened := sum(isinstance(verdict, cases.Reply) and verdict.shortened for verdict in verdicts):
        print(f"{shortened:6} of all these were shortened")
    return int(not _FAULTS.isdisjoint(counts))


if __name__ == "__main__":
    sys.exit(main())
