"""Runs in an engine's environment: reads pairs of grammars with a text, and prints how their masks differ along it.

The vocabulary has tokens that end at every distance from a string's limit, which a model's has only by chance.
"""

import json
import sys

import numpy as np
import xgrammar

RUNS = [(unit * size)[:size] for unit in ("a", "-", " a", "a-") for size in range(1, 130)]
ENDS = ("", '"', '",', '"}', '"a', "\\", "\\n", "\n")
TOKENS = sorted({run + end for run in ("", *RUNS) for end in ENDS} - {""})

info = xgrammar.TokenizerInfo([*TOKENS, ""], stop_token_ids=[len(TOKENS)])
compiler = xgrammar.GrammarCompiler(info, max_threads=1)  # with the cache of rules, as in an engine
mask = xgrammar.allocate_token_bitmask(1, info.vocab_size)


def offered(matcher):
    matcher.fill_next_token_bitmask(mask)
    bits = np.unpackbits(mask.numpy().view(np.uint8), bitorder="little")
    return {TOKENS[token] for token in np.flatnonzero(bits[: len(TOKENS)])}


def compare(first, second, text):
    matchers = [xgrammar.GrammarMatcher(compiler.compile_grammar(grammar)) for grammar in (first, second)]
    gained, lost = set(), set()
    for character in text:
        before, after = map(offered, matchers)
        gained |= after - before
        lost |= before - after
        assert all(matcher.accept_string(character) for matcher in matchers), text
    return {"gained": sorted(gained), "lost": sorted(lost)}


json.dump([compare(*case) for case in json.load(sys.stdin)], sys.stdout)
