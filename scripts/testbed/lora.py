"""LoRA adapters as peft saves them, written without PyTorch. The sizes are those of the tests' real model."""

import json
import math
import random
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

from testbed import model

HIDDEN, VALUES, LAYERS = 576, 192, 30


def write_adapter(
    folder: Path,
    *,
    seed: int = 0,
    r: int = 8,
    layers: int = 1,
    hidden: int = HIDDEN,
    spread: float = 0.05,
    tensors: Mapping[str, Sequence[int]] | None = None,
    **config: object,
) -> Path:
    """Random weights on q_proj and v_proj. The scripted engine takes its orders from `scripted` in the config."""
    folder.mkdir(parents=True, exist_ok=True)
    settings = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "base_model_name_or_path": model.REPO, "r": r}
    settings |= {"lora_alpha": r, "target_modules": ["q_proj", "v_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(settings | config))
    shapes = {
        f"base_model.model.model.layers.{layer}.self_attn.{module}.lora_{side}.weight": shape
        for layer in range(layers)
        for module, outputs in (("q_proj", hidden), ("v_proj", VALUES))
        for side, shape in (("A", (r, hidden)), ("B", (outputs, r)))
    }
    write_tensors(folder / "adapter_model.safetensors", {**shapes, **(tensors or {})}, seed, spread)
    return folder


def write_tensors(path: Path, shapes: Mapping[str, Sequence[int]], seed: int = 0, spread: float = 0.0) -> None:
    chance, header, data = random.Random(seed), {}, bytearray()
    for name, shape in shapes.items():
        count = math.prod(shape)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + 4 * count]}
        data += struct.pack(f"<{count}f", *(chance.gauss(0, spread) for _ in range(count)))
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
