"""Sets MindSpore up, sizes the KV cache, and builds the network.

MindSpore and MindFormers read their settings from the environment as they are imported, so they are imported late.
"""

import atexit
import importlib
import json
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from textgen_runtime.engines import mindformers_models as models
from textgen_runtime.engines.accelerators import CPU_KV_CACHE_GIB
from textgen_runtime.engines.memory import memory_rules
from textgen_runtime.worker.backend import Limits, Options, StartError
from textgen_runtime.worker.backends.mindformers import stack
from textgen_runtime.worker.backends.mindformers.steps import Network, Steps
from textgen_runtime.worker.backends.sizing import limits_for

_log = logging.getLogger(__name__)


class _Device(NamedTuple):
    target: str
    dtypes: tuple[str, ...]
    """The first is for `auto`, unless the model's own is among them."""
    sizes: tuple[int, ...]
    """The numbers of tokens in a step that are compiled. A CPU takes about as long for 8 as for 1."""
    block_size: int


_DEVICES = {
    "cpu": _Device("CPU", ("float32",), (8, 32), 16),
    "ascend": _Device("Ascend", ("bfloat16", "float16"), (1, 8, 64, 256), 128),
}


class _Needs(NamedTuple):
    vocabulary: int
    context: int
    weight_bytes: int
    token_bytes: int


def load(options: Options) -> Steps:
    if not (device := _DEVICES.get(options.device)):
        raise StartError(f"MindFormers does not run on {options.device}: set accelerator.type to ascend or cpu")
    ascend = options.device == "ascend"
    try:
        config = json.loads((options.model / "config.json").read_bytes())
        direct = models.architecture_of(config, ascend=ascend) in models.DIRECT
        llama = None if direct else models.llama_of(config)
    except models.UnsupportedModelError as error:
        raise StartError(str(error)) from None
    dtype = _dtype(options, device, config)
    needs = _llama_needs(llama, dtype) if llama else _direct_needs(config, options)
    with _blamed_on(stack.check(ascend=ascend)):
        _start_mindspore(options, device, legacy=not direct)
        limits = _limits(options, device, needs)
        steps = Steps(_network(options, llama, limits, dtype), limits, _sizes(device, limits.batch))
        if ascend:  # Kernels are first loaded now, and a mismatch shows. Once compiled, a shape warms up at no cost.
            steps.warm_up()
    return steps


def _dtype(options: Options, device: _Device, config: Mapping[str, object]) -> str:
    if options.dtype == "auto":
        stored = config.get("dtype") or config.get("torch_dtype")
        return next((dtype for dtype in device.dtypes if dtype == stored), device.dtypes[0])
    if options.dtype not in device.dtypes:
        choices = " or ".join(device.dtypes)
        raise StartError(f"MindSpore cannot run {options.dtype} on {device.target}: set engine.dtype to {choices}")
    return options.dtype


def _llama_needs(llama: models.Llama, dtype: str) -> _Needs:
    width = 4 if dtype == "float32" else 2
    cached = 2 * llama.layers * llama.kv_heads * llama.head_size
    return _Needs(llama.vocabulary, llama.context, llama.parameters * width, cached * width)


def _direct_needs(config: Mapping[str, Any], options: Options) -> _Needs:
    try:
        if "kv_lora_rank" in config:
            cached = config["kv_lora_rank"] + config["qk_rope_head_dim"]
        else:
            head_size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
            cached = 2 * config["num_key_value_heads"] * head_size
        weights = sum(path.stat().st_size for path in options.model.glob("*.safetensors"))
        token_bytes = 2 * cached * config["num_hidden_layers"]
        return _Needs(config["vocab_size"], config["max_position_embeddings"], weights, token_bytes)
    except KeyError as error:
        raise StartError(f"config.json has no {error}: use the model's original file") from None


@contextmanager
def _blamed_on(mismatch: str | None) -> Iterator[None]:
    if mismatch:
        _log.warning("%s. Trying all the same.", mismatch)
    try:
        yield
    except (RuntimeError, ImportError, OSError) as error:
        if not mismatch or "memory" in str(error).lower():
            raise
        _log.exception("MindSpore failed.")
        raise StartError(f"{models.MISMATCH}{mismatch}") from None


@contextmanager
def _hidden(module: str) -> Iterator[None]:
    sys.modules[module] = None  # type: ignore[assignment]  # Python's mark for "not installed"
    try:
        yield
    finally:
        del sys.modules[module]


def _start_mindspore(options: Options, device: _Device, *, legacy: bool) -> None:
    # Both libraries write logs and dumps into the working directory, which is the user's or is read-only.
    scratch = tempfile.mkdtemp(prefix="textgen-mindformers-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    for name in ("LOCAL_DEFAULT_PATH", "MS_OM_PATH", "ASCEND_WORK_PATH", "ASCEND_CACHE_PATH"):
        os.environ.setdefault(name, scratch)
    os.environ.setdefault("CPU_AFFINITY", "False")  # It would pin us to cores of the node that the pod may not have.
    os.environ["ENFORCE_EAGER"] = str(options.enforce_eager)

    import mindspore  # before anything else that uses protobuf, whose implementation it chooses

    # Libraries that MindFormers imports would load a torch that they find, for nothing. One has no switch for it.
    os.environ["USE_TORCH"] = "0"
    with _hidden("torch"):
        importlib.import_module("tensorboardX")

    import mindformers
    from mindformers.tools.logger import get_logger

    get_logger().setLevel(logging.WARNING)
    context = {
        "device_target": device.target,
        "mode": mindspore.PYNATIVE_MODE if options.enforce_eager else mindspore.GRAPH_MODE,
        "jit_config": {"jit_level": "O0", "infer_boost": "on" if options.device == "ascend" else "off"},
    }
    settings = {"run_mode": "predict", "use_legacy": legacy, "model": {"model_config": {"use_past": True}}}
    mindformers.build_context(mindformers.MindFormerConfig(context=context, **settings))


def _limits(options: Options, device: _Device, needs: _Needs) -> Limits:
    batch = options.max_num_seqs or device.sizes[-1]
    return limits_for(
        options,
        vocabulary=needs.vocabulary,
        trained_context=needs.context,
        cache_tokens=_cache_bytes(options, needs.weight_bytes) // needs.token_bytes,
        batch=batch,
        block_size=device.block_size,
        prefill_chunk=_sizes(device, batch)[-1],
    )


def _sizes(device: _Device, batch: int) -> tuple[int, ...]:
    return (*device.sizes, batch) if batch > device.sizes[-1] else device.sizes


def _cache_bytes(options: Options, weight_bytes: int) -> int:
    if options.device == "cpu":
        return CPU_KV_CACHE_GIB * 2**30
    import mindspore

    mindspore.ops.ones(1).asnumpy()  # An idle device reports no memory.
    rules, total = memory_rules("mindformers"), mindspore.hal.get_device_properties(0).total_memory
    return rules.cache_room(total, options.memory_fraction, weight_bytes + rules.working_inside)


def _network(options: Options, llama: models.Llama | None, limits: Limits, dtype: str) -> Network:
    from textgen_runtime.worker.backends.mindformers.converted import ConvertedModel
    from textgen_runtime.worker.backends.mindformers.direct import DirectModel

    if llama:
        return ConvertedModel(options.model, llama, limits, dtype, ascend=options.device == "ascend")
    _log.warning("This family is wired by MindFormers' documents, and textgen has never run it on a device.")
    return DirectModel(options.model, limits, dtype)
