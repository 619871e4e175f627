"""How each engine spends a device's memory. The fit check reads this table, and the worker sizes its cache by it."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from textgen_crds.quantity import GIB


@dataclass(frozen=True, slots=True, kw_only=True)
class MemoryRules:
    fraction: float = 0.9
    """What `memoryFraction` is when it is unset."""
    working_inside: int = 2 * GIB
    """Activations, graphs and buffers that count against the fraction. An allowance, not a measurement."""
    working_outside: int = 0
    """The same, where the engine takes it from what the fraction leaves."""
    cache_share: float = 1
    """Of what the weights and the working memory leave, where a step needs more memory the larger the cache is."""
    halves_float32: bool = False
    """With dtype auto, a float32 checkpoint is loaded in 16 bits."""
    cpu_dtype: str | None = None
    """What dtype auto means on CPU, where that does not depend on the checkpoint."""
    pages_windows: bool = False
    """A layer with a sliding window keeps only that window."""
    pads_layers: bool = False
    """It gives out the cache in pages of one size, to groups of equally many layers of one kind."""
    takes_cache_dtype: bool = False
    """It keeps the KV cache in FP8 where the checkpoint asks for that."""
    caches_encoders: bool = True
    """It sets a KV cache aside even for an encoder."""
    needs_even_experts: bool = False
    """Under expert parallelism, every device must get equally many."""
    quantizes: Mapping[str, int] = field(default_factory=dict)
    """Methods that it applies while loading, with their bits for each weight."""
    cpu_cache_variable: str | None = None
    """Gives the KV cache's size on CPU, in GiB."""
    short_cache: str = "the engine will probably refuse to start"
    """What comes of a KV cache that cannot hold one request of the full length."""

    def cache_room(self, memory: int, fraction: float | None, taken: int) -> int:
        """What a device has for the cache beside the weights and working memory; negative where those do not fit."""
        left = int(min(memory * (fraction or self.fraction), memory - self.working_outside)) - taken
        return min(left, int(left * self.cache_share))

    def memory_needed(self, cache: int, fraction: float | None, taken: int) -> int:
        """The smallest device, in whole Gi, that has this much room for the cache."""
        wanted = taken + math.ceil(cache / self.cache_share)
        return math.ceil(max(wanted / (fraction or self.fraction), wanted + self.working_outside) / GIB) * GIB

    def cpu_cache_bytes(self, env: Mapping[str, str]) -> int | None:
        """The KV cache on CPU, where the engine's variables state its size."""
        gibibytes = env.get(self.cpu_cache_variable, "") if self.cpu_cache_variable else ""
        return int(gibibytes) * GIB if re.fullmatch("[1-9][0-9]{0,5}", gibibytes) else None


_RULES = {
    "vllm": MemoryRules(
        fraction=0.92,
        halves_float32=True,
        pages_windows=True,
        pads_layers=True,
        takes_cache_dtype=True,
        caches_encoders=False,
        quantizes={"fp8": 8, "fp8_per_tensor": 8, "fp8_per_block": 8, "fp8_per_channel": 8},
        cpu_cache_variable="VLLM_CPU_KVCACHE_SPACE",
    ),
    # SGLang computes its default from the device's size, and comes to about this from 24Gi up.
    "sglang": MemoryRules(
        fraction=0.82,
        working_inside=GIB // 2,
        working_outside=7 * GIB // 2,
        halves_float32=True,
        takes_cache_dtype=True,
        needs_even_experts=True,
        quantizes={"fp8": 8, "bitsandbytes": 4},
        short_cache="longer requests will be refused",
    ),
    # A step gathers one layer of the cache, which takes its working memory from the other 30%.
    "transformers": MemoryRules(working_inside=0, cache_share=0.7),
    "mindformers": MemoryRules(halves_float32=True, cpu_dtype="float32"),
}


def memory_rules(engine: str) -> MemoryRules:
    return _RULES[engine]
