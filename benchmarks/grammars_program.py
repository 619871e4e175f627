"""Run by vLLM's Python: reads schemas with their grammars, and prints the seconds that each takes to compile."""

import json
import sys
import time
from collections.abc import Callable

import xgrammar
from transformers import AutoTokenizer


def seconds(compile_: Callable[[str], object], text: str) -> float | None:
    began = time.process_time()
    try:
        compile_(text)
    except RuntimeError:
        return None
    return time.process_time() - began


def main(model: str) -> None:
    vocabulary = xgrammar.TokenizerInfo.from_huggingface(AutoTokenizer.from_pretrained(model))
    compiler = xgrammar.GrammarCompiler(vocabulary, max_threads=1, cache_enabled=False)
    timed = [
        {
            "id": case["id"],
            "grammar": seconds(compiler.compile_grammar, case["grammar"]),
            "schema": seconds(compiler.compile_json_schema, case["schema"]),
        }
        for case in json.load(sys.stdin)
    ]
    json.dump(timed, sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1])
