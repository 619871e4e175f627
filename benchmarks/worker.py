"""The Transformers worker against `transformers.generate`, and what a constraint costs it.

    .venv-run/bin/python benchmarks/worker.py "$(.venv-run/bin/textgen fetch examples/quickstart.yaml)"

Every reply has the same number of tokens, written with the same threads; the worker is asked over HTTP.
Runs alternate, and each ratio is taken within a round, so that a busy machine slows both of its sides.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer

from textgen_runtime.constraints.parse import parse
from textgen_runtime.constraints.types import Constraint, Kind

CITIES = ("Paris", "Lima", "Cairo", "Kyoto", "Oslo", "Sydney", "Nairobi", "Toronto")
CHATS = [[{"role": "user", "content": f"List the sights of {city} as JSON."}] for city in CITIES]
SIGHT = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "about": {"type": "string", "maxLength": 200},
        "year": {"type": "integer"},
    },
    "required": ["name", "about", "year"],
}
# More items than a run has tokens for, so that no reply ends early.
SCHEMA = {"type": "array", "items": SIGHT, "minItems": 500}


@contextmanager
def worker(model: str, dtype: str) -> Iterator[str]:
    flags = ["--backend=transformers", f"--model={model}", f"--dtype={dtype}"]
    command = [sys.executable, "-m", "textgen_runtime.worker", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            for line in process.stderr or ():
                said += line
                if found := re.match(r"Listening on (\S+)", line):
                    yield found[1]
                    return
            sys.exit(said)
        finally:
            process.terminate()


def concurrently(url: str, tokens: int, **fields: object) -> int:
    def ask(messages: object) -> int:
        body = json.dumps({"messages": messages, "max_tokens": tokens, "seed": 0, **fields}).encode()
        with urllib.request.urlopen(f"{url}/v1/chat/completions", body) as reply:
            return int(json.load(reply)["usage"]["completion_tokens"])

    with ThreadPoolExecutor(len(CHATS)) as clients:
        return sum(clients.map(ask, CHATS))


def one_at_a_time(folder: str, dtype: str, tokens: int) -> Callable[[], int]:
    transformers.logging.disable_progress_bar()
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)

    def generate(messages: object, count: int) -> int:
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        with torch.inference_mode():
            output = model.generate(**prompt, do_sample=False, min_new_tokens=count, max_new_tokens=count)
        return int(output.shape[1] - prompt["input_ids"].shape[1])

    generate(CHATS[0], 2)
    return lambda: sum(generate(messages, tokens) for messages in CHATS[:2])  # more would only make a round longer


def summary(values: list[float], form: str) -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def main() -> None:
    parser = argparse.ArgumentParser(description="The Transformers worker against transformers.generate.")
    parser.add_argument("model", help="a model's folder")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--tokens", type=int, default=64, help="in each reply")
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()

    guided = {"grammar": parse(Constraint(Kind.SCHEMA, json.dumps(SCHEMA))).lower().text}
    with worker(flags.model, flags.dtype) as url:
        greedy = partial(concurrently, url, flags.tokens, temperature=0)
        sampled = partial(concurrently, url, flags.tokens, temperature=0.7, top_p=0.9)
        runs: dict[str, Callable[[], int]] = {
            "generate": one_at_a_time(flags.model, flags.dtype, flags.tokens),
            "greedy": partial(greedy, ignore_eos=True),
            "greedy, schema": partial(greedy, structured_outputs=guided),
            "top-p": partial(sampled, ignore_eos=True),
            "top-p, schema": partial(sampled, structured_outputs=guided),
        }
        concurrently(url, 2, structured_outputs=guided)
        rates: dict[str, list[float]] = {name: [] for name in runs}
        for number in range(flags.rounds):
            for name in reversed(runs) if number % 2 else runs:
                started = time.perf_counter()
                if (written := runs[name]()) % flags.tokens:
                    sys.exit(f"{name} wrote {written} tokens, not {flags.tokens} for each prompt")
                rates[name].append(written / (time.perf_counter() - started))

    def ratios(over: str, under: str) -> list[float]:
        return [first / second for first, second in zip(rates[over], rates[under], strict=True)]

    print(f"{flags.dtype}, {torch.get_num_threads()} threads, load {os.getloadavg()[0]:.1f}; median (range)")
    for name, values in rates.items():
        print(f"{name:16} {summary(values, '.1f')} tokens/s")
    print(f"worker over generate: {summary(ratios('greedy', 'generate'), '.2f')}")
    for name in ("greedy", "top-p"):
        print(f"cost of the schema, {name}: {summary([each - 1 for each in ratios(name, f'{name}, schema')], '+.1%')}")


if __name__ == "__main__":
    main()
