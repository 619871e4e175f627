"""llguidance allows exactly the texts that the front's check does, although its lexer is greedy."""

import itertools
import json
import random

import numpy as np
import pytest

from tests.constraints.call_or_text import ALLOWED, CALL_OR_TEXT, REFUSED
from tests.constraints.schema_cases import ENFORCED
from tests.support.toy_model import END
from textgen_runtime.constraints import grammar
from textgen_runtime.constraints.parse import parse
from textgen_runtime.constraints.types import Constraint, Kind
from textgen_runtime.worker.decoding import lark
from textgen_runtime.worker.decoding.guide import Guides


@pytest.fixture(scope="module")
def guides(tokenizer):
    return Guides(tokenizer, len(tokenizer.pieces), [END])


@pytest.fixture
def decodes(guides, tokenizer):
    def under(gbnf, text):
        guide = guides.compile(gbnf).fresh()
        for token in tokenizer.encode(text, add_special_tokens=False):
            assert guide.exhausted or guide.mask().any(), "a dead end"
            assert guide.allows(token) == guide.mask()[token]
            if not guide.allows(token):
                return False
            guide.advance(token)
        return guide.complete

    return under


def lowered(kind, value):
    return parse(Constraint(kind, value if isinstance(value, str) else json.dumps(value))).lower().text


def random_grammar(chance):
    def item(depth):
        atom = chance.choice(['"a"', '"ab"', '"ba"', '""', "[ab]", '"b"', "x", "y", "root"])
        if depth and chance.random() < 0.25:
            atom = f"({options(depth - 1)})"
        return atom + chance.choice(["", "", "", "*", "+", "?", "{1,2}"])

    def options(depth):
        return " | ".join(" ".join(item(depth) for _ in range(chance.randint(1, 2))) for _ in range(2))

    def linear():
        return " | ".join(f'"{chance.choice(["a", "b", "ab"])}" {chance.choice(["x", "y", "root"])}' for _ in range(2))

    body = linear if chance.random() < 0.5 else lambda: options(1)
    ends = ['"a"', '"bb"', '""']
    return "\n".join(f"{name} ::= {body()} | {chance.choice(ends)}" for name in ("root", "x", "y"))


TEXTS = ["".join(letters) for length in range(6) for letters in itertools.product("ab", repeat=length)]


@pytest.mark.parametrize("seed", range(40))
def test_random_grammars_allow_what_the_check_does(decodes, seed):
    text = random_grammar(random.Random(seed))
    language = grammar.parse(text)
    assert [each for each in TEXTS if decodes(text, each)] == [each for each in TEXTS if language.check(each) is None]


@pytest.mark.parametrize(
    ("kind", "constraint", "text"),
    [
        (Kind.GRAMMAR, 'start: /[a-z]+/ "x"', "abx"),
        (Kind.GRAMMAR, 'start: "(" start ")" | /[a-z]+/ "x"', "((abx))"),
        (Kind.GRAMMAR, 'start: "(" start ")" | "ab" "c" | "a" "bd"', "(abd)"),
        (Kind.REGEX, "a*", ""),
        (Kind.CHOICE, ['\x00\x7f"\\/\n👍', "b"], '\x00\x7f"\\/\n👍'),
        (Kind.GRAMMAR, 'root ::= "(" root ")" | "\\x00\\x7f👍" [\\]/^-]', "(\x00\x7f👍/)"),
        (Kind.SCHEMA, {"type": "object"}, '{"a":' * 200 + "1" + "}" * 200),
        (Kind.SCHEMA, {"type": "object"}, json.dumps({"a": "the sea " * 2000})),
        (Kind.SCHEMA, {"type": "string", "maxLength": 256}, json.dumps("海" * 256, ensure_ascii=False)),
    ],
    ids=range(9),
)
def test_texts_that_a_greedy_lexer_or_a_limit_would_lose(decodes, kind, constraint, text):
    assert decodes(lowered(kind, constraint), text)


@pytest.mark.parametrize("case", ENFORCED.values(), ids=ENFORCED)
def test_each_schema_keyword_steers_as_on_other_engines(decodes, case):
    gbnf = lowered(Kind.SCHEMA, json.dumps(case.schema))
    assert [text for text in (*case.decodes, *case.stops) if decodes(gbnf, text)] == list(case.decodes)


@pytest.mark.parametrize(
    ("kind", "constraint"),
    [
        (Kind.CHOICE, [f"item-{number * 7919 % 100_000}" for number in range(10_000)]),
        (Kind.REGEX, r"(\w+ ?){1,20}"),
        (Kind.SCHEMA, {"type": "array", "items": {"type": "string", "format": "email"}}),
    ],
    ids=["choices", "words", "formats"],
)
def test_what_does_not_nest_takes_the_fast_form(kind, constraint):
    assert "\nstart: T0\n" in lark.write(*grammar.parse(lowered(kind, constraint)).plain)


def test_a_chain_too_long_for_one_lexeme_still_works(decodes):
    chain = "root ::= r0\n" + "".join(f'r{n} ::= "a" r{n + 1} | "b"\n' for n in range(1500)) + 'r1500 ::= "c"'
    assert decodes(chain, "a" * 1500 + "c")


@pytest.mark.parametrize("sampling", [{}, {"temperature": 2}, {"temperature": 1, "top_k": 3, "top_p": 0.5}], ids=str)
def test_a_model_that_babbles_gives_a_valid_answer(worker, sampling):
    schema = {"type": "object", "properties": {"a": {"type": "string", "maxLength": 9}}, "required": ["a"]}
    for seed in range(5):
        choice = worker.choice(structured_outputs={"grammar": lowered(Kind.SCHEMA, schema)}, seed=seed, **sampling)
        assert len(json.loads(choice["message"]["content"])["a"]) <= 9
        assert choice["finish_reason"] == "stop"


@pytest.mark.parametrize("top_k", [0, 2])
def test_a_constraint_keeps_the_models_odds_among_the_allowed(worker, tokenizer, top_k):
    logits = np.full(worker.model.limits.vocabulary, -50.0)
    logits[[tokenizer.pieces.index(letter) for letter in (b"x", b"y", b"z")]] = np.log([0.1, 0.3, 0.6])
    worker.model.logits_after = lambda _: logits
    fields = {"prompt": "a", "temperature": 1, "top_k": top_k, "structured_outputs": {"grammar": "root ::= [xy]+"}}
    text = worker.choice(seed=0, max_tokens=500, **fields)["text"]
    assert text.count("x") / 500 == pytest.approx(0.25, abs=0.06)


def test_a_constraint_outranks_bans_and_an_early_end(worker):
    fields = {"no_repeat_ngram_size": 1, "logit_bias": {END: 100}}
    choice = worker.choice(structured_outputs={"grammar": 'root ::= "zzzz" "z"*'}, **fields)
    assert (choice["message"]["content"], choice["finish_reason"]) == ("zzzz", "stop")


def test_text_is_free_until_it_begins_a_call(decodes):
    texts, gbnf = ALLOWED + REFUSED, CALL_OR_TEXT.lower().text
    assert [text for text in texts if CALL_OR_TEXT.check(text) is None] == ALLOWED
    assert [text for text in texts if decodes(gbnf, text)] == ALLOWED
