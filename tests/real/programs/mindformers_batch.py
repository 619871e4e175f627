"""mindformers_batch.py cpu|ascend FOLDER EXPECTED [FOLDER EXPECTED ...]: drives the back end as the scheduler does.

One prompt joins the batch at each step, on blocks in no order. Prints, for each model, the greedy tokens and how far
the logits at any position are from the expected ones.
"""

import json
import random
import sys
from pathlib import Path

import ascend_kernels
import numpy as np

from textgen_runtime.worker.backend import Options, Row
from textgen_runtime.worker.backends.mindformers import load, loading


def run(backend, expected):
    limits = backend.limits
    free = random.Random(0).sample(range(limits.blocks), limits.blocks)
    prompts = [expected[name].tolist() for name in expected if name.startswith("prompt")]
    ends = [len(expected[f"tokens{number}"]) for number in range(len(prompts))]
    tokens, blocks, logits = [], [], []
    while going := [number for number, end in enumerate(ends) if number >= len(tokens) or len(tokens[number]) < end]:
        if batch := [number for number in going if number < len(tokens)]:
            rows = [Row(tokens[number], len(tokens[number]) - 1, blocks[number]) for number in batch]
            for number, scores in zip(batch, backend.decode(rows), strict=True):
                logits[number].append(scores)
                tokens[number].append(int(scores.argmax()))
        if len(tokens) < len(prompts):
            prompt, chunk = prompts[len(tokens)], limits.prefill_chunk
            blocks.append([free.pop() for _ in range(-(-ends[len(tokens)] // limits.block_size))])
            rows = [Row(prompt[: start + chunk], start, blocks[-1]) for start in range(0, len(prompt), chunk)]
            logits.append([scores for row in rows for scores in backend.prefill(row, every_position=True)])
            tokens.append([*prompt, int(backend.prefill(rows[-1])[0].argmax())])
    error = max(float(np.abs(np.array(each) - expected[f"logits{number}"]).max()) for number, each in enumerate(logits))
    return {"tokens": tokens, "error": error}


def main(device, *paths):
    if ascend := device == "ascend":
        ascend_kernels.install()
        loading._DEVICES[device] = loading._DEVICES[device]._replace(target="CPU", dtypes=("float32",))
    results = []
    for folder, expected in zip(paths[::2], paths[1::2], strict=True):
        backend = load(Options(model=Path(folder), device=device, enforce_eager=ascend, max_num_seqs=4))
        backend.warm_up()
        compiled = len(backend._network._model.compile_cache)
        results.append(run(backend, np.load(expected)))
        results[-1] |= {
            "graphs": [compiled, len(backend._network._model.compile_cache)],
            "torch": "torch" in sys.modules,
        }
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
