"""Llama and Qwen2, from a .ckpt."""

from collections.abc import Mapping
from pathlib import Path

import mindspore
import numpy as np
from mindformers.models.llama import LlamaConfig, LlamaForCausalLM
from mindspore.nn.utils import no_init_parameters
from numpy.typing import NDArray

from textgen_runtime.engines.mindformers_models import HEAD, Llama
from textgen_runtime.tensor_files import ckpt
from textgen_runtime.tensor_files.tensor import FormatError, Tensor
from textgen_runtime.worker.backend import Limits, Logits, StartError
from textgen_runtime.worker.backends.mindformers.cpu_attention import CpuAttention
from textgen_runtime.worker.backends.mindformers.steps import Step


class ConvertedModel:
    def __init__(self, folder: Path, llama: Llama, limits: Limits, dtype: str, *, ascend: bool) -> None:
        tensors = _checkpoint(folder, llama)
        with no_init_parameters():
            self._model = LlamaForCausalLM(_config(llama, limits, dtype))
        self._model.set_train(False)
        self._model.add_flags_custom(is_first_iteration=False)
        if not ascend:
            for layer in self._model.model.layers:
                layer.attention.infer_attention = CpuAttention(llama, limits.blocks + 1, limits.block_size)
        # One tensor at a time: load_checkpoint would hold the whole file in memory twice.
        parameters = self._model.parameters_dict()
        for name, tensor in tensors.items():
            parameters[name].set_data(mindspore.Tensor(_values(tensor), parameters[name].dtype))
        self._model.init_parameters_data()

    def __call__(self, step: Step, wanted: slice) -> Logits:
        # MindSpore takes this prefix for decoding, and reuses a phase's first graph without looking at shapes.
        self._model.phase = f"increment_{len(step.tokens)}"
        logits = self._model(
            input_ids=mindspore.Tensor(step.tokens[:, None]),
            batch_valid_length=mindspore.Tensor(step.lengths[None]),
            block_tables=mindspore.Tensor(step.tables),
            slot_mapping=mindspore.Tensor(step.slots),
        )
        return np.array(logits[wanted].asnumpy(), np.float32)


def _config(llama: Llama, limits: Limits, dtype: str) -> LlamaConfig:
    return LlamaConfig(
        num_layers=llama.layers,
        hidden_size=llama.hidden,
        intermediate_size=llama.intermediate,
        num_heads=llama.heads,
        n_kv_heads=llama.kv_heads,
        vocab_size=llama.vocabulary,
        rms_norm_eps=llama.norm_epsilon,
        qkv_has_bias=llama.qkv_bias,
        attn_proj_has_bias=llama.output_bias,
        tie_word_embeddings=llama.tied,
        theta=llama.theta,
        extend_method=llama.rope.method,
        scaling_factor=llama.rope.scaling,
        seq_length=limits.context,
        # MindFormers refuses to scale a table of positions that is no longer than the trained one.
        max_position_embedding=max(limits.context, llama.rope.trained_context + 1),
        compute_dtype=dtype,
        param_init_type=dtype,
        embedding_init_type=dtype,
        rotary_dtype=dtype,
        fused_rms_norm=dtype != "float32",  # a kernel that only Ascend has, and float32 runs only on CPU
        use_past=True,
        use_flash_attention=True,  # It never runs, but without it a mask of the context's length squared is built.
        block_size=limits.block_size,
        num_blocks=limits.blocks + 1,
    )


def _checkpoint(folder: Path, llama: Llama) -> Mapping[str, Tensor]:
    found = [path for path in sorted(folder.glob("*.ckpt")) if _first_byte(path) == ckpt.FIRST_BYTE]
    if len(found) != 1:
        raise StartError(f"{folder} holds {len(found)} MindSpore .ckpt files, not 1: make one with `textgen fetch`")
    try:
        tensors = ckpt.read(found[0])
    except FormatError as error:
        raise StartError(f"{error}: use a sound copy") from None
    # A training run also saves its optimizer's state, under other prefixes.
    weights = {
        name: tensor
        for name, tensor in tensors.items()
        if (name.startswith("model.") and not name.endswith("_cache")) or (name == HEAD and not llama.tied)
    }
    if any(".w_qkv." in name for name in weights):
        raise StartError(f"{found[0].name} has fused w_qkv weights: use one that was saved with qkv_concat: False")
    if difference := llama.mismatch({name: (tensor.shape, tensor.dtype.name) for name, tensor in weights.items()}):
        raise StartError(f"{found[0].name} does not suit config.json ({difference}): use the files of one model")
    return weights


def _first_byte(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(1)


def _values(tensor: Tensor) -> NDArray[np.floating]:
    raw = b"".join(tensor.blocks())
    if tensor.dtype.name == "bfloat16":  # the upper half of a float32; NumPy has no such type
        return np.left_shift(np.frombuffer(raw, np.uint16), 16, dtype=np.uint32).view(np.float32).reshape(tensor.shape)
    return np.frombuffer(raw, tensor.dtype.name).reshape(tensor.shape)
