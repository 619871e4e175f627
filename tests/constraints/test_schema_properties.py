"""Seeded properties of the check and the lowering. For a longer hunt, set TEXTGEN_FUZZ to a number of examples."""

import json
import os
import random
from decimal import Decimal

from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from benchmarks.judging import reference
from tests.constraints.schema_strategies import ENFORCED_SCHEMAS, SCHEMAS, VALUES
from tests.constraints.schema_texts import decodes, samples
from textgen_runtime.constraints import schema as json_schema
from textgen_runtime.constraints.schema import strict_json
from textgen_runtime.constraints.schema.rules import GrammarBuilder
from textgen_runtime.constraints.schema.shape import ALL_TYPES
from textgen_runtime.constraints.schema.validator import compile_schema
from textgen_runtime.constraints.schema.values import Values
from textgen_runtime.constraints.types import ConstraintError

FUZZ = int(os.environ.get("TEXTGEN_FUZZ", 0))
seeded = settings(
    max_examples=FUZZ or 60,
    derandomize=not FUZZ,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def usable(text):
    """The schema's grammar, or None if it is refused as unsatisfiable."""
    parsed = json_schema.parse(text)
    try:
        return parsed.grammar()
    except ConstraintError as refusal:
        assume(not str(refusal).startswith("no string has"))  # a slip that is refused though other values would do
        return None


def mutations(text, chance):
    for _ in range(3):
        at = chance.randrange(len(text))
        yield (
            text[:at]
            + chance.choice(["", "0", "1", "a", '"', ",", "-", ".5", "null"])
            + text[at + chance.randrange(2) :]
        )


@seeded
@given(ENFORCED_SCHEMAS)
def test_whatever_is_decoded_under_enforced_keywords_passes(text):
    grammar, parsed = usable(text), json_schema.parse(text)
    for sample in samples(grammar, 10) if grammar else ():
        assert parsed.check(sample) is None, sample


@seeded
@given(SCHEMAS, st.lists(VALUES, max_size=5))
def test_the_check_agrees_with_a_reference(text, values):
    grammar, parsed, is_valid = usable(text), json_schema.parse(text), reference(text)
    answers = [*map(json.dumps, values), *(samples(grammar, 4) if grammar else ())]
    chance = random.Random(0)
    mutated = [each for answer in answers for each in mutations(answer, chance)]
    for answer in answers + mutated:
        # The reference does arithmetic in 28 digits, and lets half a surrogate pair through.
        if len(answer) < 25 and "\\u" not in answer and not any(f"{d}e" in answer.lower() for d in range(10)):
            assert (parsed.check(answer) is None) == is_valid(answer), answer


@seeded
@given(SCHEMAS, st.lists(VALUES, min_size=5, max_size=10))
def test_lowering_keeps_a_schema_satisfiable(text, values):
    parsed, grammar = json_schema.parse(text), usable(text)
    valid = [value for value in values if parsed.check(json.dumps(value)) is None]
    assert grammar or not valid
    if valid and not any(parsed.check(sample) is None for sample in samples(grammar, 90)):
        assert all(any(decodes(grammar, each) for each in spellings(value)) for value in valid)


@seeded
@given(SCHEMAS, st.lists(VALUES, min_size=5, max_size=10))
def test_the_wide_grammar_leaves_no_valid_value_out(text, values):
    document, _ = compile_schema(strict_json.load(text))
    parsed, rules = json_schema.parse(text), GrammarBuilder()
    wide = rules.grammar(Values(rules, document, narrow=False).root(ALL_TYPES))
    for value in values:
        if parsed.check(json.dumps(value)) is None:
            assert any(decodes(wide, each) for each in spellings(value)), value


@seeded
@given(st.data(), st.sampled_from(["integer", "number"]), st.sampled_from([None, 2, 7, 25, 1000, 0.5, 0.05]))
def test_a_number_is_decoded_exactly_when_it_is_valid(data, kind, step):
    numbers = st.builds(
        lambda digits, places: Decimal(digits).scaleb(-places), st.integers(-3000, 3000), st.integers(0, 3)
    )
    bounds = data.draw(
        st.dictionaries(st.sampled_from(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]), numbers)
    )
    text = json.dumps({"type": kind, **bounds, **({"multipleOf": step} if step else {})}, default=float)
    grammar, parsed = usable(text), json_schema.parse(text)
    near = [bound + Decimal(offset) for bound in bounds.values() for offset in ("0", "1", "-1", ".001", "-.001")]
    for value in near + data.draw(st.lists(numbers)):
        answer = f"{value.normalize() + 0:f}"
        assert bool(grammar and decodes(grammar, answer)) == (parsed.check(answer) is None), answer


def spellings(value):
    """The value with its keys in every order, and whole numbers both ways."""
    match value:
        case dict() if value:
            return [
                f"{{{json.dumps(key)}: {first}{', ' if len(value) > 1 else ''}{rest[1:]}"
                for key in value
                for first in spellings(value[key])
                for rest in spellings({k: v for k, v in value.items() if k != key})
            ]
        case [first, *others]:
            return [f"[{a}{', ' if others else ''}{b[1:]}" for a in spellings(first) for b in spellings(others)]
        case int() | float() if not isinstance(value, bool) and value == int(value):
            return [str(int(value)), str(float(value))]
        case _:
            return [json.dumps(value, ensure_ascii=False)]
