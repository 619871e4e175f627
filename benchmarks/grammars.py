"""The time that vLLM's xgrammar takes to compile our grammar for each schema, against its own way from the schema.

Both are processor time on one thread, with nothing cached. Only the schemas that both sides compile are compared.
"""

import contextlib
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from benchmarks import cases
from benchmarks.figures import BenchmarkError, Figure, medians, ratios
from testbed import engines, model
from testbed.shell import run
from textgen_runtime.constraints.parse import parse
from textgen_runtime.constraints.types import Constraint, ConstraintError, Kind

_PROGRAM = Path(__file__).with_name("grammars_program.py")


class _Seconds(msgspec.Struct):
    id: str
    grammar: float | None
    schema: float | None


def measure(file: Path, folder: Path, rounds: int = 1) -> list[Figure]:
    """Leaves each schema's times in `folder`."""
    asked = msgspec.json.encode(list(_lowered(cases.read(file)))).decode()
    ours, theirs = [], []
    for _ in range(rounds):
        printed = run(engines.python_for("vllm"), _PROGRAM, model.folder(), stdin=asked)
        (folder / "grammars-in-full.json").write_text(printed)
        timed = msgspec.json.decode(printed, type=list[_Seconds])
        if refused := [each.id for each in timed if each.grammar is None]:
            raise BenchmarkError(f"xgrammar refuses our grammar for {', '.join(refused)}")
        ours.append(sorted(each.grammar for each in timed if each.grammar and each.schema))
        theirs.append(sorted(each.schema for each in timed if each.schema))
    slowest = [max(each) for each in ours]
    return [
        _compared("median", [statistics.median(each) for each in ours], [statistics.median(each) for each in theirs]),
        _compared("99th percentile", [_tail(each) for each in ours], [_tail(each) for each in theirs], at_most=1),
        Figure(
            what="Engine's time to compile a schema, slowest",
            values=slowest,
            unit="s",
            behind=f"{medians(slowest, [max(each) for each in theirs], 's')}, of {len(ours[0])} schemas",
            at_most=1,
        ),
    ]


def _lowered(every: Sequence[cases.Case]) -> Iterator[dict[str, str]]:
    for case in every:
        schema = bytes(case.schema).decode()
        with contextlib.suppress(ConstraintError):
            yield {"id": case.id, "schema": schema, "grammar": parse(Constraint(Kind.SCHEMA, schema)).lower().text}


def _tail(ordered: Sequence[float]) -> float:
    return ordered[len(ordered) * 99 // 100]


def _compared(rank: str, ours: Sequence[float], theirs: Sequence[float], at_most: float | None = None) -> Figure:
    return Figure(
        what=f"Engine's time to compile a schema, {rank}",
        against="xgrammar's own schema path",
        values=ratios(ours, theirs),
        behind=medians([1000 * each for each in ours], [1000 * each for each in theirs], "ms"),
        at_most=at_most,
    )
