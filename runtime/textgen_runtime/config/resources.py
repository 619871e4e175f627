"""The CPU and memory that each container asks for.

The engine gets requests and no limits: its peak while loading depends on the engine and the checkpoint's format, and a
guess that is too low would kill a model that could have served.
"""

import math

from textgen_crds.core import Resources
from textgen_crds.quantity import GIB, parse_quantity
from textgen_crds.spec import Spec
from textgen_runtime.config.fit.footprint import footprint
from textgen_runtime.engines.accelerators import CPU_KV_CACHE_GIB
from textgen_runtime.engines.launch import Launch
from textgen_runtime.engines.memory import memory_rules
from textgen_runtime.protocol.weights import Inspection

_PROCESS = 2 * GIB  # Python, PyTorch and the tokenizer
_LOADING = 8 * GIB  # on the way to a device, weights pass through the host a shard at a time

FETCH = Resources(requests={"cpu": "100m", "memory": "128Mi"}, limits={"memory": "512Mi"})
_RUNTIME = Resources(requests={"cpu": "100m", "memory": "256Mi"}, limits={"memory": "2Gi"})


def engine_resources(spec: Spec, launch: Launch, inspection: Inspection | None, device: str | None) -> Resources:
    stored, count = inspection.weight_bytes if inspection else 0, spec.accelerator.count
    if device is None:
        loaded = footprint(spec, launch.extra_args, inspection).weights if inspection else 0
        cache = memory_rules(spec.engine.name).cpu_cache_bytes(launch.env) or CPU_KV_CACHE_GIB * GIB
        # Weights that shrink are first read as they are.
        cores, memory = 1, _PROCESS + cache + max(stored // spec.accelerator.nodes, loaded)
    else:
        offload = int(parse_quantity(spec.engine.cpu_offload or "0"))
        cores, memory = 1 + count, _PROCESS * (1 + count) + offload * count + min(stored, _LOADING)
    sized = Resources(requests={"cpu": str(cores), "memory": f"{math.ceil(memory * 4 / GIB) * 256}Mi"})
    chosen = _overridden(sized, spec.engine.resources)
    devices = {device: str(count)} if device else {}
    return Resources(requests=chosen.requests | devices, limits=chosen.limits | devices)


def runtime_resources(spec: Spec) -> Resources:
    return _overridden(_RUNTIME, spec.runtime.resources)


def gateway_resources(own: Resources) -> Resources:
    """Returns the resources of a gateway's pod, which holds requests within the same budget as the front."""
    return _overridden(_RUNTIME, own)


def _overridden(default: Resources, own: Resources) -> Resources:
    """A resource that the user names is theirs entirely, so that our request can never exceed their limit."""
    named = own.requests.keys() | own.limits.keys()
    return Resources(
        requests={name: amount for name, amount in default.requests.items() if name not in named} | own.requests,
        limits={name: amount for name, amount in default.limits.items() if name not in named} | own.limits,
    )
