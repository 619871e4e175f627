"""Lowered schemas and tools mean the same in each engine's own xgrammar. No engine is started."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given

from tests.constraints.schema_cases import CHECKED, ENFORCED, LONG_STRINGS, STR, obj
from tests.constraints.schema_strategies import SCHEMAS
from tests.constraints.schema_texts import decodes, parsed, samples
from tests.constraints.text.generators import seeded
from tests.real.test_lowered_text import PROSE, VLLM_VALIDATION, probe, run_in
from textgen_runtime.constraints.language import gbnf
from textgen_runtime.constraints.parse import parse
from textgen_runtime.constraints.schema.formats import FORMATS
from textgen_runtime.constraints.tools import Tool, calls_or_answer_constraint
from textgen_runtime.constraints.types import Constraint, ConstraintError, Kind

MASKS = Path(__file__).with_name("xgrammar_masks.py")
CASES = ENFORCED | CHECKED
TOOLS = [Tool("ping", None), Tool("walk", json.dumps(ENFORCED["recursion"].schema))]
CALLS = calls_or_answer_constraint(TOOLS, Constraint(Kind.SCHEMA, "{}"), parallel=True)

each_engine = pytest.mark.parametrize("engine", ["vllm", "sglang"])


@each_engine
def test_each_keyword_steers_as_it_does_here(engine):
    results = probe(engine, [(parsed(case.schema), case.decodes + case.stops) for case in CASES.values()])
    allowed = {name: result["allowed"] for name, result in zip(CASES, results, strict=True)}
    assert allowed == {name: case.decodes for name, case in CASES.items()}


@each_engine
def test_random_walks_and_near_misses_get_the_same_verdicts(engine):
    constraints = [parse(CALLS), *(parsed({"format": name}) for name in FORMATS)]

    @seeded(150)
    @given(SCHEMAS)
    def draw(text):
        with suppress(ConstraintError):
            parsed(text).grammar()
            constraints.append(parsed(text))

    draw()
    assert len(constraints) > 100
    grammars = [each.grammar() for each in constraints]
    texts = [
        [near for text in samples(each, 6) for near in (text, text[:-2] + text[-1], f"{text}0")] for each in grammars
    ]
    results = probe(engine, zip(constraints, texts, strict=True))
    for grammar, tried, result in zip(grammars, texts, results, strict=True):
        assert result["allowed"] == [text for text in tried if decodes(grammar, text)]


@each_engine
def test_large_schemas_compile_and_decode_quickly(engine):
    cases = {
        "any JSON": ({}, {"a": [PROSE, {"b": PROSE}]}),
        "a maxLength of 50,000": (STR | {"maxLength": 50_000}, PROSE),
        "a pattern of 50,000": ({"pattern": "^.{1,50000}$"}, PROSE),
        "a maxLength of 256": (STR | {"maxLength": 256}, PROSE[:256]),
        "ten thousand choices": ({"enum": [f"choice {n}" for n in range(10_000)]}, "choice 9876"),
        "two hundred optional keys": (obj(**{f"k{n}": STR for n in range(200)}), {"k0": PROSE, "k199": PROSE}),
        "a thousand items": ({"items": STR, "maxItems": 1000}, PROSE.split() * 3),
    }
    results = probe(engine, [(parsed(schema), [json.dumps(value)]) for schema, value in cases.values()])
    for name, result in zip(cases, results, strict=True):
        print(f"{name}: {result['compile_seconds'] * 1e3:.0f} ms, then {result['token_seconds'] * 1e3:.2f} ms a token")
        assert result["allowed"], name
        assert result["compile_seconds"] < 3, name  # processor time
        assert result["token_seconds"] < 0.015, name


@pytest.mark.matrix
@each_engine
def test_a_shared_mask_offers_nothing_more_and_lacks_only_long_tokens(engine):
    cases = []
    for schema, value in LONG_STRINGS.values():
        constraint = parsed(obj(a=schema, b={"maxLength": 30}))
        grammar = constraint.grammar()
        cases.append((gbnf.write(grammar.start, grammar.rules), constraint.lower().text, json.dumps({"a": value})))
    for name, result in zip(LONG_STRINGS, run_in(engine, [MASKS], cases), strict=True):
        assert result["gained"] == [], name
        assert min(map(len, result["lost"]), default=22) > 21, name


def test_vllm_takes_every_lowered_schema_for_valid_gbnf():
    lowered = [each.lower().text for each in (parse(CALLS), *(parsed(case.schema) for case in CASES.values()))]
    assert run_in("vllm", ["-c", VLLM_VALIDATION], lowered) == ["gbnf"] * len(lowered)
