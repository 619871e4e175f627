"""The newer families, which MindFormers builds from config.json and reads from safetensors by itself. Ascend only."""

from pathlib import Path

import numpy as np
from mindformers import MindFormerConfig
from mindformers.models import build_network

from textgen_runtime.worker.backend import Limits, Logits
from textgen_runtime.worker.backends.mindformers.steps import Step


class DirectModel:
    def __init__(self, folder: Path, limits: Limits, dtype: str) -> None:
        settings = {
            "compute_dtype": dtype,
            "params_dtype": dtype,
            "rotary_dtype": dtype,
            "layernorm_compute_dtype": dtype,
            "softmax_compute_dtype": "float32",
            "block_size": limits.block_size,
            "num_blocks": limits.blocks + 1,
        }
        self._model = build_network(MindFormerConfig(pretrained_model_dir=str(folder), model_config=settings))
        self._model.set_train(False)
        self._model.load_weights(str(folder))
        # What `generate` does before its first step, and has no public name for.
        self._model._set_kv_cache()
        self._model.add_flags_custom_mcore(is_prefill=False)

    def __call__(self, step: Step, wanted: slice) -> Logits:
        self._model._set_network_phase(str(len(step.tokens)))  # A phase keeps its first graph, whatever the shapes.
        logits, _ = self._model.forward_mcore(
            input_ids=step.tokens,
            valid_length_each_example=step.lengths,
            block_tables=step.tables,
            slot_mapping=step.slots,
            prefill=False,
        )
        rows = logits.reshape(len(step.tokens), -1)  # A lone row comes without its axis.
        return np.array(rows[wanted].asnumpy(), np.float32)
