"""tiny_models.py FOLDER: saves small random models with Transformers, each with what it generates in expected.npz."""

import sys
from pathlib import Path

import numpy as np
import safetensors.torch
import sentencepiece
import torch
import transformers

SIZES = {
    "vocab_size": 320,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "pad_token_id": 0,
}
TRAINED = {"original_max_position_embeddings": 64}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **TRAINED}
MODELS = {
    "qwen2": ("qwen2", {"rope_theta": 1e6}),
    "qwen2-yarn": ("qwen2", {"rope_scaling": {"rope_type": "yarn", "factor": 8.0, **TRAINED}}),
    "llama3-tied": ("llama", {"tie_word_embeddings": True, "rope_scaling": LLAMA3}),
    "llama-linear-biased": ("llama", {"attention_bias": True, "rope_scaling": {"rope_type": "linear", "factor": 3.0}}),
    "qwen3": ("qwen3", {"head_dim": 32}),
}
# Shorter than a step, across blocks and across steps. Each holds the pad id, which MindFormers is apt to mask.
PROMPTS = [[7, 0, *np.random.default_rng(length).integers(320, size=length).tolist()] for length in (1, 28, 124, 270)]


def save(folder, kind, settings):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **SIZES, **settings))
    for name, parameter in model.named_parameters():  # Transformers starts biases at 0 and norms at 1.
        parameter.data = torch.normal(float("norm" in name), 0.2, parameter.shape).bfloat16().float()
    model.generation_config.eos_token_id = None
    expected = {}
    for number, prompt in enumerate(PROMPTS):
        ids = torch.tensor([prompt])
        tokens = model.eval().generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=6, do_sample=False)
        expected[f"prompt{number}"], expected[f"tokens{number}"] = prompt, tokens[0].numpy()
        expected[f"logits{number}"] = model(tokens[:, :-1]).logits[0].numpy()
    model.to(torch.bfloat16).save_pretrained(folder, max_shard_size="100KB")
    np.savez(folder / "expected.npz", **expected)
    with (folder / "tokenizer.model").open("wb") as stream:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["the quick brown fox jumps over the lazy dog"]),
            model_writer=stream,
            model_type="char",
            byte_fallback=True,
            minloglevel=2,
        )


def save_pickles(folder):
    """One state dict, with the views that real ones have, in both of torch.save's formats and in safetensors."""
    folder.mkdir()
    grid = torch.arange(120.0).reshape(4, 5, 6)
    state = torch.nn.Linear(3, 2).bfloat16().state_dict()
    state.update(whole=grid, tied=grid, part=grid[1:3], turned=grid.permute(2, 0, 1), sparse=grid[:, ::2, 1])
    state.update(repeated=torch.arange(3)[:, None].expand(3, 4), scalar=torch.tensor(-1e4), empty=torch.zeros(0, 2))
    state.update(mask=grid > 50, parameter=torch.nn.Parameter(grid.half()))
    torch.save(state, folder / "zipped.bin")
    torch.save(state, folder / "old.bin", _use_new_zipfile_serialization=False)
    safetensors.torch.save_file({name: each.contiguous().clone() for name, each in state.items()}, folder / "expected")


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for name, (kind, settings) in MODELS.items():
        save(Path(sys.argv[1], name), kind, settings)
    save_pickles(Path(sys.argv[1], "pickles"))
