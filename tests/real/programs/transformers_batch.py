"""transformers_batch.py SCRATCH [MODEL]: what `generate` writes, beside what the worker's decode loop does.

Prints JSON: for small random models of several kinds, and for the real one in the folder MODEL.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers

from textgen_runtime.worker.api.requests import ChatRequest, Message
from textgen_runtime.worker.api.text_side import TextSide
from textgen_runtime.worker.backend import Options, StartError
from textgen_runtime.worker.backends.transformers import load, model
from textgen_runtime.worker.decoding.generation import Generation, Task
from textgen_runtime.worker.decoding.sampling import Sampling
from textgen_runtime.worker.decoding.scheduler import Scheduler
from textgen_runtime.worker.text.tokenizer import Tokenizer

SIZES = {"vocab_size": 320, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "pad_token_id": 0}
GATED = {"intermediate_size": 96, "num_key_value_heads": 2, "max_position_embeddings": 1024}
LATENT = {"kv_lora_rank": 16, "q_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 24}
KINDS = {
    "qwen2": GATED,
    "qwen3": {**GATED, "head_dim": 32},
    "mistral": {**GATED, "sliding_window": 20},
    "gemma2": {**GATED, "head_dim": 16, "sliding_window": 20, "tie_word_embeddings": False},
    "gpt2": {"tie_word_embeddings": False, "bos_token_id": 0, "eos_token_id": 0},
    "deepseek_v3": {**GATED, **LATENT, "num_key_value_heads": 4},
    "mamba": {},
}
# Within a block, across blocks, and across two steps of prefill.
LENGTHS = (3, 530, 30, 100, 16)
PENALTIES = {"repetition_penalty": 1.3, "no_repeat_ngram_size": 2}
QUESTIONS = ("Hi", "Tell me about the sea. " * 12, "海水是咸的吗?", "Count from one to ten.")
NO_TEXT = Tokenizer(None, [], frozenset(), {}, {}, adds_space=False)


def generated(reference, prompt, count, **settings):
    ids = torch.tensor([prompt])
    reference.generation_config.eos_token_id = None
    tokens = reference.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False, **settings
    )
    return tokens[0, len(prompt) :].tolist()


def decoded(backend, prompts, count, **settings):
    """One more prompt joins at every other step."""
    scheduler, generations = Scheduler(backend), []
    for prompt in prompts:
        task = Task(prompt=prompt, max_tokens=count, sampling=Sampling(temperature=0, **settings))
        generations.append(Generation(task, NO_TEXT, lambda _: None))
        scheduler.submit(generations[-1])
        scheduler.step()
        scheduler.step()
    while scheduler.running or scheduler.waiting:
        scheduler.step()
    return [each.tokens[len(each.task.prompt) :] for each in generations]


def compare(folder, prompts, count):
    backend = load(Options(model=folder, dtype="float32"))
    backend.warm_up()
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    return {
        "generate": [generated(reference, prompt, count) for prompt in prompts],
        "alone": [decoded(backend, [prompt], count)[0] for prompt in prompts],
        "together": decoded(backend, prompts, count),
        "generate, penalised": generated(reference, prompts[1], count, **PENALTIES),
        "penalised": decoded(backend, [prompts[1]], count, **PENALTIES)[0],
    }


def tiny(folder, kind):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES, **KINDS[kind])
    made = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in made.named_parameters():  # as Transformers starts them, the context would hardly matter
        parameter.data.normal_(float("norm" in name or "ln_" in name), 0.2)
    made.save_pretrained(folder)
    try:
        return compare(folder, [np.random.default_rng(size).integers(320, size=size).tolist() for size in LENGTHS], 12)
    except StartError as error:
        return {"refused": str(error)}


def refusal(folder, **options):
    try:
        load(Options(model=folder, **options))
    except StartError as error:
        return str(error)


def real(folder):
    theirs, ours = (
        transformers.AutoTokenizer.from_pretrained(folder),
        TextSide(folder, None, tools=False, reasoning=False),
    )
    chats = [[{"role": "user", "content": question}] for question in QUESTIONS]
    prompts = [theirs.apply_chat_template(chat, add_generation_prompt=True)["input_ids"] for chat in chats]
    found = compare(folder, prompts, 12)
    return found | {
        "questions": QUESTIONS,
        "texts": [theirs.decode(tokens).partition(theirs.eos_token)[0] for tokens in found["generate"]],
        "prompts": prompts,
        "our prompts": [ours.prompt(ChatRequest(messages=[Message("user", each)]), 1024) for each in QUESTIONS],
    }


def main(scratch, folder=None):
    results = {"real": real(Path(folder))} if folder else {}
    model._PADDING_TOKENS = 600  # so that a batch of these lengths is both padded and split
    results |= {kind: tiny(Path(scratch, kind), kind) for kind in KINDS}
    qwen2 = Path(scratch, "qwen2")
    results["refusals"] = {
        "context": refusal(qwen2, max_model_len=2000),
        "cache": refusal(qwen2, max_model_len=1000, kv_cache_tokens=500),
        "gpu": refusal(qwen2, device="cuda"),
    }
    config = json.loads((qwen2 / "config.json").read_text())
    factors = {"short_factor": [1.0] * 8, "long_factor": [2.0] * 8, "original_max_position_embeddings": 256}
    longrope = config["rope_parameters"] | factors | {"rope_type": "longrope"}
    (qwen2 / "config.json").write_text(json.dumps(config | {"rope_parameters": longrope}))
    results["refusals"]["longrope"] = refusal(qwen2, max_model_len=1000)
    (qwen2 / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 3, "layer_types": None}))
    results["refusals"]["tensors"] = refusal(qwen2)
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
