"""What a model takes of each device: its weights as they are loaded, and its KV cache.

All comes from the checkpoint's size and config.json, so it is known before any download. Weights have two figures, the
likely one and the least that is possible, because only the second may stop a service.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from textgen_crds.engine import Degrees
from textgen_crds.quantity import GIB, parse_quantity
from textgen_crds.spec import Spec
from textgen_runtime.config.fit.cache import Cache, Layout, cache_of
from textgen_runtime.engines.lora import reserved_ranks
from textgen_runtime.engines.memory import MemoryRules, memory_rules
from textgen_runtime.models.tasks import reads_at_once
from textgen_runtime.protocol.weights import Inspection

_WIDTHS = {"float32": 4, "float16": 2, "bfloat16": 2}
_NEEDS_CHECKPOINT = re.compile("awq|gptq|compressed.tensors|modelopt|quark")
_MAY_SHRINK_WEIGHTS = re.compile(r"-q$|--?(dtype|.*(quant|offload|torchao|load.format|parallel|p.size|override|only))")
_CACHE_DTYPE = re.compile(r"--kv.cache.dtype[= ](\S+)")
_PREFILL_TOKENS, _CPU_PREFILL_TOKENS = 8192, 2048
_IMAGE_ENCODER = GIB  # Its activations for the largest image. An allowance, like the engine's own.


@dataclass(frozen=True, slots=True, kw_only=True)
class Footprint:
    weights: int
    least_weights: int
    working: int
    """What the engine needs beside the weights, within its fraction of the device."""
    adapters: int = 0
    """What it sets aside for LoRA adapters, which `working` includes."""
    cache: Cache | None
    """`None` where it needs none, or config.json does not give the dimensions."""
    needs_cache: bool = True
    context: int | None

    @property
    def request_bytes(self) -> int:
        """The cache of one request of the full length."""
        return self.cache.request_bytes(self.context) if self.cache and self.context else 0


def footprint(spec: Spec, extra_args: Sequence[str], inspection: Inspection) -> Footprint:
    """`extra_args` are all of the engine's, the administrator's too."""
    rules = memory_rules(spec.engine.name)
    stored = _WIDTHS.get(inspection.dtype or "")
    width = _WIDTHS.get(spec.engine.dtype or "") or _automatic_width(spec, stored, rules)
    likely, least = _loaded_bytes(inspection, stored, width, spec.engine.quantization, rules)
    if any(_MAY_SHRINK_WEIGHTS.match(argument) for argument in extra_args):
        least = 0
    offload = int(parse_quantity(spec.engine.cpu_offload or "0"))
    layout = Layout(
        width=width,
        cache_width=1 if _has_byte_cache(extra_args, inspection, rules) else width,
        tensor=spec.degrees.tensor,
        stages=spec.degrees.pipeline,
        prefill_tokens=_CPU_PREFILL_TOKENS if spec.accelerator.type == "cpu" else _PREFILL_TOKENS,
        rules=rules,
    )
    ranks = reserved_ranks(spec.engine.name, extra_args, len(spec.adapters or ()))
    adapters = ranks * _values_per_rank(inspection) * width // layout.stages
    image_encoder = _IMAGE_ENCODER if inspection.profile and inspection.profile.images else 0
    needs_cache = rules.caches_encoders or not reads_at_once(inspection.architecture)
    return Footprint(
        weights=max(0, _on_one_device(likely, _unrouted_bytes(inspection, likely, width), spec.degrees) - offload),
        least_weights=max(0, least // spec.accelerator.devices - math.ceil(offload / GIB) * GIB),
        adapters=adapters,
        working=rules.working_inside + adapters + image_encoder,
        cache=cache_of(inspection.dimensions, layout) if needs_cache else None,
        needs_cache=needs_cache,
        context=spec.engine.max_model_len or inspection.context_length,
    )


def cache_room(spec: Spec, use: Footprint, memory: int) -> int:
    """What a device of this size has left for the cache; negative where the weights do not fit themselves."""
    return memory_rules(spec.engine.name).cache_room(memory, spec.engine.memory_fraction, use.weights + use.working)


def quantized_bytes(inspection: Inspection, bits: float) -> int:
    """The size of an unquantized model once it is quantized. The embeddings at either end stay in 16 bits."""
    parameters = inspection.weight_bytes // _WIDTHS.get(inspection.dtype or "", 2)
    shape = inspection.dimensions
    embeddings = min(parameters, 2 * (shape.vocab_size or 0) * (shape.hidden_size or 0))
    return int((parameters - embeddings) * bits / 8) + embeddings * 2


def lacks_quantized_checkpoint(method: str | None, inspection: Inspection) -> bool:
    return inspection.quantization is None and bool(_NEEDS_CHECKPOINT.search(method or ""))


def _values_per_rank(inspection: Inspection) -> int:
    """Returns about the sum of the inputs and outputs of all linear layers. The widths of the MLP are not known."""
    shape, quantization = inspection.dimensions, inspection.quantization
    if not (shape.hidden_size and shape.layers):
        return 0
    bits = (quantization.bits or 8) if quantization else 8 * _WIDTHS.get(inspection.dtype or "", 2)
    return 7 * shape.hidden_size * shape.layers + inspection.weight_bytes * 8 // bits // shape.hidden_size


def _on_one_device(weights: int, unrouted: int, degrees: Degrees) -> int:
    """Data-parallel parts share the routed experts, whole or sliced, and each has its own copy of all else."""
    return (weights + unrouted * (degrees.data - 1)) // degrees.devices


def _unrouted_bytes(inspection: Inspection, loaded: int, width: int) -> int:
    """A checkpoint of fewer than 8 bits usually has only its experts in those."""
    shape, quantization = inspection.dimensions, inspection.quantization
    if not shape.unrouted_weights:
        return loaded
    embeddings = 2 * (shape.vocab_size or 0) * (shape.hidden_size or 0) * width
    return min(loaded, embeddings + shape.unrouted_weights * (1 if quantization and quantization.bits == 8 else width))


def _has_byte_cache(extra_args: Sequence[str], inspection: Inspection, rules: MemoryRules) -> bool:
    dtype: str = ["auto", *_CACHE_DTYPE.findall(" ".join(extra_args))][-1]
    if dtype != "auto":
        return dtype.startswith("fp8")
    return rules.takes_cache_dtype and inspection.quantization is not None and inspection.quantization.cache_bits == 8


def _automatic_width(spec: Spec, stored: int | None, rules: MemoryRules) -> int:
    if spec.accelerator.type == "cpu" and rules.cpu_dtype:
        return _WIDTHS[rules.cpu_dtype]
    return 2 if rules.halves_float32 else stored or 2


def _loaded_bytes(
    inspection: Inspection, stored: int | None, width: int, method: str | None, rules: MemoryRules
) -> tuple[int, int]:
    """Returns the likely size of the loaded weights, and the least that is possible."""
    size = inspection.weight_bytes
    if inspection.quantization or lacks_quantized_checkpoint(method, inspection):
        return size, size
    fewest_parameters = size // (stored or 4)
    if method and method in rules.quantizes:
        return quantized_bytes(inspection, rules.quantizes[method]), fewest_parameters * rules.quantizes[method] // 8
    return size // (stored or 2) * width, 0 if method else fewest_parameters * width
