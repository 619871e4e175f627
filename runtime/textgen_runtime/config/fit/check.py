"""Whether a model fits its devices, said before any download. Pure.

A wrong refusal blocks a service that would have run, and a wrong warning costs a glance. So one thing alone refuses:
weights that exceed a memory which the user stated. All that rests on an estimate or on a node's label only warns.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum

from textgen_crds.quantity import GIB, format_bytes, parse_quantity
from textgen_runtime.config.fit.budget import Budget, budget, uneven_split
from textgen_runtime.config.fit.footprint import lacks_quantized_checkpoint
from textgen_runtime.config.fit.remedies import USEFUL_CONTEXT, Remedy, remedies
from textgen_runtime.config.resolve import Resolved
from textgen_runtime.engines.accelerators import device_of
from textgen_runtime.engines.memory import memory_rules
from textgen_runtime.protocol.weights import Inspection

_LABEL_UNITS = {"": 2**20, "M": 2**20, "G": GIB}  # The labellers write G for Gi.


class Verdict(StrEnum):
    FITS = "Fits"
    UNKNOWN = "Unknown"
    WARNING = "Warning"
    REFUSED = "Refused"


@dataclass(frozen=True, slots=True)
class Fit:
    verdict: Verdict
    reason: str
    """In the form that conditions and Events use."""
    finding: str
    budget: Budget
    memory: int | None
    """Of one device."""
    remedies: tuple[Remedy, ...] = ()

    @property
    def message(self) -> str:
        return f"{self.finding}: {'; or '.join(map(str, self.remedies))}" if self.remedies else self.finding


def labelled_memory(accelerator_type: str, nodes: Iterable[Mapping[str, str]]) -> int | None:
    """The largest device that the nodes' labels tell of, so that a warning holds wherever the pod lands."""
    label = device_of(accelerator_type).memory_label
    values = (labels[label] for labels in nodes if label and label in labels)
    matches = (re.fullmatch("([0-9]+)(?:([MG])i?B?)?", value) for value in values)
    return max((int(match[1]) * _LABEL_UNITS[match[2] or ""] for match in matches if match), default=0) or None


def check_fit(resolved: Resolved, inspection: Inspection, labelled: int | None = None) -> Fit:
    """`labelled` is what `labelled_memory` found."""
    accelerator = resolved.service.spec.accelerator
    stated = int(parse_quantity(accelerator.memory)) if accelerator.memory else None
    # Under another resource name a device may be a slice of the one that the label describes.
    memory = stated or (None if accelerator.resource_name else labelled)
    now = budget(resolved, inspection, memory)
    if misfit := _misfit(resolved, inspection, now, memory):
        verdict = Verdict.REFUSED if stated and now.use.least_weights > stated else Verdict.WARNING
        return Fit(verdict, *misfit, now, memory, remedies(resolved, inspection, memory))
    return Fit(*_outlook(resolved, inspection, now, memory), now, memory)


def _misfit(resolved: Resolved, inspection: Inspection, now: Budget, memory: int | None) -> tuple[str, str] | None:
    """The worst thing that a remedy could mend, as a reason and a finding."""
    weights = _weights(resolved, now)
    if memory and now.use.weights > memory:
        return "WeightsTooLarge", f"{weights} and one device has {format_bytes(memory)}"
    if split := uneven_split(resolved, inspection):
        return "UnevenSplit", split
    if now.holds_one_request or now.cache_room is None:
        return None
    if now.cache_room <= 0 and memory:
        return "NoRoomForCache", f"{weights} of {format_bytes(memory)}, which leaves the engine no room for a KV cache"
    if resolved.service.spec.engine.max_model_len is None:
        if (longest := now.longest_context or 0) >= USEFUL_CONTEXT:
            return None
        left = format_bytes(now.cache_room)
        return "CacheTooSmall", f"about {left} is left for the KV cache, which is a context of {longest:,} tokens"
    return "CacheTooSmall", (
        f"one request of {now.use.context:,} tokens needs {format_bytes(now.use.request_bytes)} of KV cache and "
        f"about {format_bytes(now.cache_room)} is left for it, so "
        f"{memory_rules(resolved.service.spec.engine.name).short_cache}"
    )


def _outlook(resolved: Resolved, inspection: Inspection, now: Budget, memory: int | None) -> tuple[Verdict, str, str]:
    engine, weights = resolved.service.spec.engine, _weights(resolved, now)
    if lacks_quantized_checkpoint(engine.quantization, inspection):
        finding = f"engine.quantization: {engine.quantization} needs a checkpoint that is quantized so already"
        return Verdict.WARNING, "NotQuantized", f"{finding}, and config.json names none: use such a copy, or unset it"
    if engine.parallelism.expert and inspection.profile and not inspection.dimensions.experts:
        finding = "engine.parallelism.expert needs a mixture of experts, and config.json names none: leave it out"
        return Verdict.WARNING, "NoExperts", finding
    cache = "" if now.cache_tokens is None else f", and the KV cache holds about {now.cache_tokens:,} tokens"
    if not now.holds_one_request:
        cache = f", and the context is cut from {now.use.context:,} to about {now.longest_context:,} tokens"
    if resolved.device.resource is None:
        limit, needed = resolved.engine_resources.limits.get("memory"), now.use.weights + (now.cache_room or 0)
        if limit and parse_quantity(limit) < needed:
            finding = f"weights and KV cache need {format_bytes(needed)} and the engine's memory limit is {limit}"
            return Verdict.WARNING, "MemoryLimitTooLow", f"{finding}: raise engine.resources.limits.memory"
        return Verdict.FITS, "Fits", f"{weights} of the host's memory{cache}"
    if memory is None:
        finding = f"{weights}, which takes devices of about {format_bytes(now.memory_needed)}"
        return Verdict.UNKNOWN, "MemoryUnknown", f"{finding}: set accelerator.memory to have this checked"
    if now.use.needs_cache and not now.use.request_bytes:
        finding = f"{weights} of {format_bytes(memory)}, and config.json does not tell the KV cache's size"
        return Verdict.UNKNOWN, "CacheUnknown", finding
    return Verdict.FITS, "Fits", f"{weights} of {format_bytes(memory)}{cache}"


def _weights(resolved: Resolved, now: Budget) -> str:
    count = resolved.service.spec.accelerator.devices
    each = f"on each of {count} devices, " if count > 1 else ""
    return f"{each}weights need {format_bytes(now.use.weights)}"
