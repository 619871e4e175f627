"""Changes to a spec that make its model fit.

None is worked out by a formula of its own. Each candidate is applied to the spec, which is then validated, resolved and
measured like any other, so a remedy is never one that this engine or device refuses, or that would still not fit.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from textgen_crds.quantity import GIB, format_bytes
from textgen_crds.spec import Spec
from textgen_runtime.config.fit.budget import Budget, budget, uneven_split
from textgen_runtime.config.fit.cache import CONTEXT_STEP
from textgen_runtime.config.fit.footprint import quantized_bytes
from textgen_runtime.config.fit.splits import Changes, fewer_copies, splits
from textgen_runtime.config.resolve import Resolved, resolve
from textgen_runtime.engines.memory import memory_rules
from textgen_runtime.models.profile import Quantization
from textgen_runtime.protocol.weights import Inspection

USEFUL_CONTEXT = 4096
_MOST_NODES = 16
_FOUR_BITS = 4.25  # with a scale and a zero point for every 128 weights


@dataclass(frozen=True, slots=True)
class Remedy:
    settings: Changes
    """By their path under `spec`."""
    instead: str | None = None
    """Another model or device, where settings alone do not do it."""

    def __str__(self) -> str:
        settings = " and ".join(
            f"{path}: {str(value).lower() if isinstance(value, bool) else value}"
            for path, value in self.settings.items()
        )
        if self.instead:
            return f"use {self.instead} with {settings}" if settings else f"use {self.instead}"
        return f"set {settings}"


def remedies(resolved: Resolved, inspection: Inspection, memory: int | None) -> tuple[Remedy, ...]:
    """Returns the changes that would make the model fit, the least disruptive first."""
    search = _Search(resolved, inspection, memory)
    spec, now = resolved.service.spec, budget(resolved, inspection, memory)
    rules = memory_rules(spec.engine.name)
    if uneven_split(resolved, inspection):
        counts = sorted(resolved.device.counts, key=lambda count: abs(count - spec.accelerator.count))
        sliced = [{"engine.parallelism.expert": False}] if spec.degrees.expert else []
        even = [*sliced, *splits(spec, [(count, spec.accelerator.nodes) for count in counts])]
        return tuple(search.first(even) or search.larger_devices(even))
    found = search.first([{}], shortest=CONTEXT_STEP)
    if resolved.device.resource is None or memory is None:
        return tuple(found)
    if (spec.engine.memory_fraction or 1) < rules.fraction:
        found += search.first([{"engine.memoryFraction": rules.fraction}])
    if spec.engine.dtype == "float32" or (inspection.dtype == "float32" and not rules.halves_float32):
        found += search.first([{"engine.dtype": "float16"}])
    if spec.degrees.data > 1:
        found += search.first(fewer_copies(spec))
    found += _more_devices(search)
    if not inspection.quantization and not spec.engine.quantization:
        if "fp8" in rules.quantizes and resolved.device.fp8:
            found += search.first([{"engine.quantization": "fp8"}])
        if rules.quantizes:
            found += _four_bit_copy(resolved, inspection, memory)
    found += search.first(_offloads(resolved, now))
    return tuple(found + search.larger_devices([{}]))


def _more_devices(search: "_Search") -> list[Remedy]:
    """More nodes are offered only where a whole one is too little, since ranks then wait for the network."""
    spec, device = search.resolved.service.spec, search.resolved.device
    count, nodes = spec.accelerator.count, spec.accelerator.nodes
    larger = [(n, nodes) for n in sorted(device.counts) if count < n <= device.in_a_node]
    more = [(max(count, device.in_a_node), n) for n in range(nodes + 1, _MOST_NODES + 1)]
    return search.first(splits(spec, larger + more))


def _four_bit_copy(resolved: Resolved, inspection: Inspection, memory: int) -> list[Remedy]:
    size = quantized_bytes(inspection, _FOUR_BITS)
    copy = inspection.model_copy(update={"weight_bytes": size, "quantization": Quantization(method="awq", bits=4)})
    what = f"a 4-bit AWQ or GPTQ copy of the model (about {format_bytes(size)})"
    return [Remedy(remedy.settings, what) for remedy in _Search(resolved, copy, memory).first([{}])]


def _offloads(resolved: Resolved, now: Budget) -> Iterator[Changes]:
    """Yields a cpuOffload of at most half of the weights, since every token waits for what is offloaded."""
    lacking = now.use.request_bytes - (now.cache_room or 0)
    if not resolved.service.spec.engine.cpu_offload:
        enough = math.ceil(lacking / GIB)
        most = now.use.weights // 2 // GIB
        if min(enough, most) > 0:
            yield {"engine.cpuOffload": f"{min(enough, most)}Gi"}


@dataclass(frozen=True, slots=True)
class _Search:
    resolved: Resolved
    inspection: Inspection
    memory: int | None

    def first(self, candidates: Iterable[Changes], shortest: int = USEFUL_CONTEXT) -> list[Remedy]:
        """The first candidate that fits, with a shorter context if it needs one."""
        for changes, after in self._measured(candidates):
            if after.holds_one_request:
                return [Remedy(changes)]
            if (longest := after.longest_context or 0) >= shortest:
                return [Remedy({**changes, "engine.maxModelLen": longest})]
        return []

    def larger_devices(self, candidates: Iterable[Changes]) -> list[Remedy]:
        for changes, after in self._measured(candidates):
            return [Remedy({**changes, "accelerator.memory": f"{after.memory_needed // GIB}Gi"}, "larger devices")]
        return []

    def _measured(self, candidates: Iterable[Changes]) -> Iterator[tuple[Changes, Budget]]:
        for changes in candidates:
            if (changed := self._applied(changes)) and not uneven_split(changed, self.inspection):
                yield changes, budget(changed, self.inspection, self.memory)

    def _applied(self, changes: Changes) -> Resolved | None:
        service = self.resolved.service
        document = service.spec.model_dump(exclude_unset=True, exclude_none=True)
        for path, value in changes.items():
            *sections, name = path.split(".")
            node = document
            for section in sections:
                node = node.setdefault(section, {})
            node[name] = value
        try:
            changed = resolve(service.model_copy(update={"spec": Spec.model_validate(document)}), self.inspection)
        except ValueError:
            return None
        # The administrator's variables and arguments stay as they were resolved.
        return replace(changed, engine=self.resolved.engine)
