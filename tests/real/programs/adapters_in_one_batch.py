"""adapters_in_one_batch.py FOLDER: prints, after each step, whether every row of a tiny model has peft's own logits."""

import contextlib
import json
import sys
from pathlib import Path

import peft
import torch
import transformers

from textgen_runtime.worker.backend import AdapterError
from textgen_runtime.worker.backends.transformers import packing
from textgen_runtime.worker.backends.transformers.adapters import Adapters

folder, tokens = Path(sys.argv[1]), torch.tensor([[1, 2, 3]])


def tiny(hidden=16):
    torch.manual_seed(0)
    sizes = {"intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 50}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(hidden_size=hidden, **sizes)).eval()


def saved(name, targets, hidden=16, layers=None):
    """With `layers`, only these have tensors, though the config targets them all."""
    config = peft.LoraConfig(r=4, target_modules=targets, layers_to_transform=layers, init_lora_weights=False)
    tuned = peft.get_peft_model(tiny(hidden), config).eval()
    tuned.active_peft_config.layers_to_transform = None
    tuned.save_pretrained(folder / name, save_embedding_layers=False)
    return tuned(tokens).logits[0]


@torch.inference_mode()
def agrees(*names):
    rows = [None, *names]
    found = [model(tokens).logits[0], *adapters.forward(rows, input_ids=tokens.repeat(len(rows), 1)).logits]
    return all(torch.allclose(row, expected[name], atol=1e-5) for row, name in zip(found, [None, *rows], strict=True))


def is_refused(name):
    try:
        adapters.load(name, folder / name)
    except AdapterError:
        return True
    return False


expected = {None: tiny()(tokens).logits[0], "few": saved("few", ["q_proj"]), "all": saved("all", "all-linear")}
expected["part"] = saved("part", ["q_proj", "v_proj"], layers=[1])
saved("wide", ["q_proj", "up_proj"], hidden=32)
packing.pack(model := tiny())
adapters = Adapters(model, 16)

steps = {"a misfit comes first": is_refused("wide") and agrees()}
for name in ("few", "all"):
    adapters.load(name, folder / name)
steps["two in a batch"] = agrees("few", "all")
adapters.unload("few")
steps["the first is gone, and a misfit refused"] = is_refused("wide") and agrees("all")
with contextlib.suppress(IndexError):
    adapters.forward(["all"], input_ids=torch.tensor([[999]]))
steps["a step has failed"] = agrees("all")
adapters.unload("all")
adapters.load("few", folder / "few")
steps["all were gone"] = agrees("few")
steps["a layer has no tensors"] = not is_refused("part") and agrees("few", "part")
print(json.dumps(steps))
