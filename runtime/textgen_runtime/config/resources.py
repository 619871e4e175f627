"""The CPU and memory that each container asks for.

The engine gets requests and no limits: its peak while loading depends on the engine and the checkpoint's format, and a
guess that is too low would kill a model that could have served.
"""

import math

from textgen_crds.core import Resources
from textgen_crds.quantity import parse_quantity
from textgen_crds.spec import Spec
from textgen_runtime.engines.accelerators import CPU_KV_CACHE_GIB

_GIB = 2**30
_PROCESS_GIB = 2  # Python, PyTorch and the tokenizer
_LOADING_GIB = 8  # on the way to a device, weights pass through the host a shard at a time

FETCH = Resources(requests={"cpu": "100m", "memory": "128Mi"}, limits={"memory": "512Mi"})
_RUNTIME = Resources(requests={"cpu": "100m", "memory": "256Mi"}, limits={"memory": "2Gi"})


def engine_resources(spec: Spec, weight_bytes: int, device: str | None) -> Resources:
    weights, count = weight_bytes / _GIB, spec.accelerator.count
    if device is None:
        cores, memory = 1, _PROCESS_GIB + CPU_KV_CACHE_GIB + weights
    else:
        offload = float(parse_quantity(spec.engine.cpu_offload or "0")) / _GIB
        cores, memory = 1 + count, _PROCESS_GIB * (1 + count) + offload * count + min(weights, _LOADING_GIB)
    sized = Resources(requests={"cpu": str(cores), "memory": f"{math.ceil(memory * 4) * 256}Mi"})
    chosen = _overridden(sized, spec.engine.resources)
    devices = {device: str(count)} if device else {}
    return Resources(requests=chosen.requests | devices, limits=chosen.limits | devices)


def runtime_resources(spec: Spec) -> Resources:
    return _overridden(_RUNTIME, spec.runtime.resources)


def _overridden(default: Resources, own: Resources) -> Resources:
    """A resource that the user names is theirs entirely, so that our request can never exceed their limit."""
    named = own.requests.keys() | own.limits.keys()
    return Resources(
        requests={name: amount for name, amount in default.requests.items() if name not in named} | own.requests,
        limits={name: amount for name, amount in default.limits.items() if name not in named} | own.limits,
    )
