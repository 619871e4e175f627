"""Lowered choices, regexes and grammars mean the same in each engine's own xgrammar. No engine is started."""

import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given

from testbed import engines, model
from tests.constraints.text import generators as gen
from tests.constraints.text.examples import EXAMPLES, JSON_GBNF, TEN_THOUSAND
from textgen_runtime.constraints import choice, grammar, regex
from textgen_runtime.constraints.types import ConstraintError

PROBE = Path(gen.__file__).with_name("xgrammar_probe.py")
PROSE = "the quick brown fox jumps over the lazy dog " * 10
VLLM_VALIDATION = """
import json, sys
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.structured_output.backend_xgrammar import validate_xgrammar_grammar
from vllm.v1.structured_output.utils import grammar_is_likely_lark

verdicts = []
for grammar in json.load(sys.stdin):
    validate_xgrammar_grammar(SamplingParams(structured_outputs=StructuredOutputsParams(grammar=grammar)))
    verdicts.append("lark" if grammar_is_likely_lark(grammar) else "gbnf")
print(json.dumps(verdicts))
"""

each_engine = pytest.mark.parametrize("engine", ["vllm", "sglang"])


def run_in(engine, arguments, payload):
    done = subprocess.run(
        [engines.python_for(engine), *arguments],
        input=json.dumps(payload),
        env={**os.environ, **engines.ENVIRONMENT[engine]},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


def probe(engine, cases):
    """Each case is a parsed constraint and some texts."""
    payload = [(parsed.lower().text, texts) for parsed, texts in cases]
    return run_in(engine, [PROBE, model.folder()], payload)


@each_engine
def test_the_examples_allow_their_valid_answers_and_no_others(engine):
    results = probe(engine, [(each.parse(each.source), each.valid + each.invalid) for each in EXAMPLES.values()])
    allowed = {name: result["allowed"] for name, result in zip(EXAMPLES, results, strict=True)}
    assert allowed == {name: example.valid for name, example in EXAMPLES.items()}


@each_engine
def test_random_regexes_and_grammars_allow_what_the_check_does(engine):
    cases = {}

    @gen.seeded(200)
    @given(gen.regexes(assertions=True))
    def draw_regex(pattern):
        with suppress(ConstraintError):
            cases[pattern] = regex.parse(pattern), gen.all_texts(gen.REGEX_ALPHABET, 3)

    @gen.seeded(200)
    @given(gen.grammars(), gen.rngs)
    def draw_grammar(made, rng):
        source = made.lark(ignore=rng.random() < 0.5)
        with suppress(ConstraintError):
            cases[source] = grammar.parse(source), gen.all_texts(gen.GRAMMAR_ALPHABET, 3) + made.derivations(rng)

    draw_regex()
    draw_grammar()
    assert len(cases) > 200
    for (source, (parsed, texts)), result in zip(cases.items(), probe(engine, cases.values()), strict=True):
        assert result["allowed"] == [text for text in texts if parsed.check(text) is None], source


@each_engine
def test_large_constraints_compile_and_decode_quickly(engine):
    cases = {
        "ten thousand choices": (choice.parse(json.dumps(TEN_THOUSAND)), TEN_THOUSAND[::500]),
        "fifty thousand characters": (regex.parse(".{0,50000}"), [PROSE]),
        "fifty thousand escapes": (regex.parse(r'"([^"\\]|\\.){0,50000}"'), [f'"{PROSE}"']),
        "five hundred words": (regex.parse(r"(\w+\s?){1,500}"), [PROSE]),
        "JSON strings": (grammar.parse(JSON_GBNF), [json.dumps({"a": [PROSE]})]),
    }
    for (name, (_, texts)), result in zip(cases.items(), probe(engine, cases.values()), strict=True):
        print(f"{name}: {result['compile_seconds'] * 1e3:.0f} ms, then {result['token_seconds'] * 1e3:.2f} ms a token")
        assert result["allowed"] == texts, name
        # Processor time. Written plainly, these take from 5 ms to over a second for each token.
        assert result["compile_seconds"] < 3, name
        assert result["token_seconds"] < 0.002, name


def test_vllm_takes_every_lowered_example_for_valid_gbnf():
    lowered = [example.parse(example.source).lower().text for example in EXAMPLES.values()]
    assert run_in("vllm", ["-c", VLLM_VALIDATION], lowered) == ["gbnf"] * len(lowered)
