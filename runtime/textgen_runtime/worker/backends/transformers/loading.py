"""Loads the weights onto the device, and sizes the KV cache by what is left."""

import math
import os
from pathlib import Path

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache, PreTrainedModel

from textgen_runtime.engines.accelerators import CPU_KV_CACHE_GIB
from textgen_runtime.engines.memory import memory_rules
from textgen_runtime.worker.backend import Options, StartError
from textgen_runtime.worker.backends.sizing import limits_for
from textgen_runtime.worker.backends.transformers import packing
from textgen_runtime.worker.backends.transformers.model import Model, Network, Pool

_BLOCK_SIZE = 16
_BATCH = 64
_PREFILL_CHUNK = 512
_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def load(options: Options) -> Model:
    _prepare_device(options.device)
    model = _weights(options)
    network = Network(model)
    if options.enable_lora:
        _enable_adapters(network, options.max_lora_rank)
    vocabulary, one_token = _probe(network)
    if options.device == "cpu":
        packing.pack(model)
        try:
            _probe(network)
        except (RuntimeError, StartError):
            packing.unpack(model)
    token_bytes = sum(keys.nbytes + values.nbytes for keys, values in one_token)
    limits = limits_for(
        options,
        vocabulary=vocabulary,
        trained_context=_context(model),
        cache_tokens=_cache_bytes(options) // token_bytes,
        batch=_BATCH,
        block_size=_BLOCK_SIZE,
        prefill_chunk=_PREFILL_CHUNK,
    )
    slots = limits.blocks * _BLOCK_SIZE
    try:
        pool = [(k.new_empty((slots, *k.shape)), v.new_empty((slots, *v.shape))) for k, v in one_token]
    except RuntimeError:
        raise StartError(
            f"a KV cache of {slots} tokens needs {slots * token_bytes / 2**30:.1f}Gi, which the device does not have: "
            "lower --kv-cache-tokens"
        ) from None
    return Model(network, pool, limits)


def _enable_adapters(network: Network, largest_rank: int) -> None:
    try:
        from textgen_runtime.worker.backends.transformers.adapters import Adapters
    except ImportError as problem:
        remedy = "install textgen-operator[transformers] again, or build its image again"
        raise StartError(f"adapters need peft, which cannot be imported ({problem}): {remedy}") from None
    network.adapters = Adapters(network.model, largest_rank)


def _prepare_device(device: str) -> None:
    if device == "ascend":
        raise StartError("Transformers does not run on Ascend here: use engine.name vllm, sglang or mindformers")
    if device == "cuda" and not torch.cuda.is_available():
        raise StartError(
            f"torch {torch.__version__} finds no GPU: check accelerator.type, the driver, "
            "and that this build of torch is the one for the GPU"
        )
    # torch counts the node's cores, and threads beyond a container's quota only wait for each other.
    if "OMP_NUM_THREADS" not in os.environ and _CPU_QUOTA.is_file():
        quota, period = _CPU_QUOTA.read_text().split()
        if quota != "max":
            torch.set_num_threads(min(torch.get_num_threads(), math.ceil(int(quota) / int(period))))


def _weights(options: Options) -> PreTrainedModel:
    transformers.logging.disable_progress_bar()
    source = {"trust_remote_code": options.trust_remote_code, "local_files_only": True}
    try:
        config = AutoConfig.from_pretrained(options.model, **source)
        if not _ATTENTION_LAYERS.issuperset(getattr(config.get_text_config(), "layer_types", None) or ()):
            raise StartError(_no_plain_cache(config.model_type))
        model, found = AutoModelForCausalLM.from_pretrained(
            options.model,
            dtype=_dtype(options, config.dtype),
            device_map=None if options.device == "cpu" else options.device,
            output_loading_info=True,
            **source,
        )
    except (OSError, ValueError, ImportError, RuntimeError) as problem:
        said = " ".join(str(problem).split())
        raise StartError(f"Transformers {transformers.__version__} cannot load the model: {said}") from None
    if missing := sorted(found["missing_keys"]):  # which Transformers has filled with random numbers
        raise StartError(f"the weights lack {len(missing)} tensors, such as {missing[0]}: check config.json")
    return model.eval().requires_grad_(False)


def _context(model: PreTrainedModel) -> int | None:
    config = model.config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        # Past this, Transformers rescales a whole batch by its longest row, so one request would change the others.
        return int(rope["original_max_position_embeddings"])
    return getattr(config, "max_position_embeddings", None)


def _dtype(options: Options, stored: torch.dtype | None) -> str:
    lacks_bfloat16 = options.device == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)
    return "float16" if options.dtype == "auto" and stored is torch.bfloat16 and lacks_bfloat16 else options.dtype


def _probe(network: Network) -> tuple[int, Pool]:
    """The width of the logits, and what one token leaves in the cache. Configurations spell both in too many ways."""
    model = network.model
    # A model that takes no positions may count a row's padding among them.
    if getattr(model, "_is_stateful", False) or "position_ids" not in network.arguments:
        raise StartError(_no_plain_cache(model.config.model_type))
    cache, token = DynamicCache(), torch.zeros((1, 1), dtype=torch.long, device=model.device)
    try:
        logits = network.logits(token, cache, 1)
        one_token = [(layer.keys[0, :, 0], layer.values[0, :, 0]) for layer in cache.layers]
    except (AttributeError, IndexError, TypeError, ValueError) as problem:
        raise StartError(f"{_no_plain_cache(model.config.model_type)} ({problem})") from None
    if not one_token:
        raise StartError(_no_plain_cache(model.config.model_type))
    return logits.shape[-1], one_token


def _cache_bytes(options: Options) -> int:
    if options.device == "cpu":
        return CPU_KV_CACHE_GIB * 2**30
    rules, (free, total) = memory_rules("transformers"), torch.cuda.mem_get_info()
    allowed = rules.cache_room(total, options.memory_fraction, torch.cuda.memory_reserved() + rules.working_inside)
    return min(allowed, rules.cache_room(free, 1, rules.working_inside))  # Another process may share the device.


def _no_plain_cache(model_type: str) -> str:
    return f"a {model_type} model does not work with a pooled KV cache: use engine.name vllm or sglang"
