"""The ways to spread a model over a number of devices, as changes to a spec."""

from collections.abc import Iterable, Iterator, Mapping

from textgen_crds.engine import Degrees
from textgen_crds.spec import Spec

Changes = Mapping[str, int | float | str]


def splits(spec: Spec, sizes: Iterable[tuple[int, int]]) -> Iterator[Changes]:
    """Yields the splits of each of `sizes`, a count and a number of nodes, with the usual split first."""
    now = spec.degrees
    for count, nodes in sizes:
        parts, rest = divmod(count * nodes, now.tensor * now.pipeline)
        if now.data > 1 and not rest:  # The added devices become more parts, which spreads the experts further.
            yield _changes(spec, count, nodes, now._replace(data=parts))
        yield from _with_parts(spec, count, nodes, now.data)


def fewer_copies(spec: Spec) -> Iterator[Changes]:
    """Yields the splits of the same devices with fewer data-parallel parts."""
    for parts in reversed(_divisors(spec.degrees.data)[:-1]):
        yield from _with_parts(spec, spec.accelerator.count, spec.accelerator.nodes, parts)


def _with_parts(spec: Spec, count: int, nodes: int, parts: int) -> Iterator[Changes]:
    """A layer's devices talk the most, so the splits that keep them on one node are first."""
    devices, rest = divmod(count * nodes, parts)
    options = [Degrees(devices // stages, stages, parts) for stages in _divisors(0 if rest else devices)]
    within = [each for each in options if count % each.tensor == 0]
    for degrees in within + [each for each in options if each not in within]:
        yield _changes(spec, count, nodes, degrees)


def _changes(spec: Spec, count: int, nodes: int, wanted: Degrees) -> Changes:
    """Leaves unset what would default to the wanted value."""
    stated = spec.engine.parallelism
    size = {"count": count, "nodes": nodes}
    split = {"tensor": stated.tensor and wanted.tensor, "pipeline": stated.pipeline and wanted.pipeline}
    split["data"] = wanted.data
    if stated.model_copy(update=split).degrees(spec.accelerator.model_copy(update=size)).pipeline != wanted.pipeline:
        split["pipeline"] = wanted.pipeline
    sections = (("accelerator", spec.accelerator, size), ("engine.parallelism", stated, split))
    return {
        f"{path}.{name}": value
        for path, section, values in sections
        for name, value in values.items()
        if value and value != getattr(section, name)
    }


def _divisors(number: int) -> list[int]:
    return [each for each in range(1, number + 1) if number % each == 0]
