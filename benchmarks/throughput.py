"""Tokens per second through the front, against the same vLLM process asked directly, as `vllm bench serve` finds them.

Every run has a seed of its own, so that no side finds the other's prompts in the prefix cache.
"""

import itertools
import json
import os
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import servers
from benchmarks.figures import BenchmarkError, Figure, alternate, medians, ratios
from benchmarks.servers import Server
from testbed import engines, model
from testbed.shell import run

_CLIENTS = 8
_REQUESTS = 32
_TOKENS = 64  # in each prompt, and in each reply


def measure(rounds: int = 5) -> list[Figure]:
    seeds = itertools.count()

    def drive(server: Server) -> float:
        return _tokens_per_second(server, next(seeds))

    with servers.bare("vllm") as engine, servers.front(engine) as front:
        drive(front)
        ours, theirs = alternate({"textgen": partial(drive, front), "vLLM": partial(drive, engine)}, rounds).values()
    figure = Figure(
        what=f"Tokens per second on vLLM, {_CLIENTS} streams",
        against="bare vLLM",
        values=ratios(ours, theirs),
        behind=medians(ours, theirs, "tokens/s"),
        at_least=0.97,
    )
    return [figure]


def _tokens_per_second(server: Server, seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        run(
            *(engines.python_for("vllm"), "-m", "vllm.entrypoints.cli.main", "bench", "serve"),
            *(f"--base-url={server.url}", "--backend=openai-chat", "--endpoint=/v1/chat/completions"),
            *(f"--model={model.folder()}", f"--served-model-name={servers.MODEL}", f"--seed={seed}"),
            *("--dataset-name=random", f"--random-input-len={_TOKENS}", f"--random-output-len={_TOKENS}"),
            *(f"--num-prompts={_REQUESTS}", f"--max-concurrency={_CLIENTS}", "--ignore-eos", "--temperature=0"),
            *("--disable-tqdm", "--save-result", f"--result-dir={folder}", "--result-filename=result.json"),
            env={**os.environ, **engines.ENVIRONMENT["vllm"]},
        )
        result = json.loads(Path(folder, "result.json").read_text())
    if (written := result["total_output_tokens"]) != _REQUESTS * _TOKENS:
        raise BenchmarkError(f"{server.url} gave {written} tokens, not {_REQUESTS * _TOKENS}")
    return float(result["output_throughput"])
