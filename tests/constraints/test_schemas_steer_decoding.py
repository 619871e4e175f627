import json
import re

import pytest

from tests.constraints.schema_cases import CHECKED, ENFORCED, INT, LONG_STRINGS, obj
from tests.constraints.schema_texts import decodes, parsed, samples
from textgen_runtime.constraints import regex
from textgen_runtime.constraints.schema.formats import FORMATS, OUTLINES


@pytest.mark.parametrize("name", ENFORCED | CHECKED)
def test_what_can_be_decoded(name):
    case = (ENFORCED | CHECKED)[name]
    grammar = parsed(case.schema).grammar()
    assert [text for text in case.decodes + case.stops if decodes(grammar, text)] == case.decodes


@pytest.mark.parametrize("name", [*ENFORCED, *FORMATS])
def test_whatever_is_decoded_is_valid(name):
    schema = parsed(ENFORCED[name].schema if name in ENFORCED else {"format": name})
    texts = [text for text in samples(schema.grammar()) if "xn--" not in text]  # Punycode is left to the check
    assert texts
    assert not {text: complaint for text in texts if (complaint := schema.check(text))}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("date-time", "2026-12-31T23:59:59.123+08:00"),
        ("duration", "P1Y2M3DT4H"),
        ("email", "o'neil.jr+tag@mail.example-site.org"),
        ("hostname", "api-1.example.com"),
        ("hostname", "xn--bcher-kva.example"),
        ("hostname", "deploy--preview.example"),
        ("email", "a@xn--fiqs8s.example"),
        ("ipv4", "192.0.2.255"),
        ("ipv6", "::ffff:192.168.0.1"),
        ("ipv6", "2001:db8::8a2e:370:7334"),
        ("uri", "https://example.com:8443/a%20b/c.d?x=1&y=/#top"),
        ("uri", "mailto:someone@example.com"),
        ("uri-reference", "../a/b?x"),
        ("uuid", "123e4567-e89b-12d3-A456-426614174000"),
    ],
)
def test_formats_allow_everyday_values(name, value):
    assert decodes(parsed({"format": name}).grammar(), json.dumps(value))
    assert parsed({"format": name}).check(json.dumps(value)) is None


@pytest.mark.parametrize("name", OUTLINES)
def test_an_outline_rules_out_no_everyday_value(name):
    outline = regex.parse(OUTLINES[name])
    assert not [text for text in samples(parsed({"format": name}).grammar()) if outline.check(json.loads(text))]


def test_a_pattern_can_ask_for_an_uncommon_spelling_of_a_format():
    schema = parsed({"type": "string", "format": "date-time", "pattern": "^2016-12-31t23:59:60z$"})
    assert samples(schema.grammar(), 1) == ['"2016-12-31t23:59:60z"']
    assert schema.check('"2016-12-31t23:59:60z"') is None


@pytest.mark.parametrize("draft", [{}, {"$schema": "http://json-schema.org/draft-07/schema#"}])
@pytest.mark.parametrize(
    ("floor", "valid", "invalid"),
    [
        ({"type": "number"}, "1", '"a"'),
        ({"type": ["integer", "string"]}, "1", "true"),
        ({"type": "string", "enum": ["a"]}, '"a"', '"b"'),
        ({"const": 1}, "1", "2"),
        ({"minimum": 1}, "1", "0"),
        ({"$ref": "#/definitions/n"}, "1", '"a"'),
        ({"allOf": [{"$ref": "#/definitions/n"}]}, "1", '"a"'),
        ({"oneOf": [{"type": "integer"}, {"type": "null"}]}, "1", '"a"'),
        ({"anyOf": [{"type": "integer"}, {"type": "boolean"}]}, "1", '"a"'),
    ],
)
def test_nullable_allows_null_and_nothing_more(draft, floor, valid, invalid):
    schema = parsed(draft | obj(floor=floor | {"nullable": True}) | {"definitions": {"n": INT}})
    texts = [f'{{"floor": {value}}}' for value in ("null", valid, invalid)]
    assert [text for text in texts if decodes(schema.grammar(), text)] == texts[:2]
    assert [text for text in texts if schema.check(text) is None] == texts[:2]


def test_nullable_changes_only_its_own_subschema():
    inner = {"$ref": "#/properties/a/allOf/0"}
    schema = parsed(obj(a={"nullable": True, "allOf": [INT]}, b=inner, nullable=INT, c=INT | {"nullable": False}))
    assert schema.check('{"a": null, "b": 1, "nullable": 1, "c": 1}') is None
    assert all(schema.check(f'{{"{key}": null}}') for key in ("b", "nullable", "c"))


def _doubling(depth):
    definitions = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2, **obj(a=INT)} for n in range(depth)}
    return {"$ref": "#/$defs/0", "$defs": definitions | {str(depth): {}}}


def _nested(depth):
    return obj("a", a=_nested(depth - 1)) if depth else INT


@pytest.mark.parametrize(
    ("schema", "most_rules"),
    [
        pytest.param({"type": "string", "maxLength": 50_000}, 10, id="long string"),
        pytest.param({"pattern": "^[a-z]{1,50000}$"}, 10, id="long repeat"),
        pytest.param(obj(**{f"k{n}": {"maxLength": n} for n in range(200)}), 1000, id="many lengths"),
        pytest.param({"enum": [f"choice {n}" for n in range(10_000)]}, 5, id="long enum"),
        pytest.param(obj(**{f"k{n}": INT for n in range(1500)}), 5000, id="many keys"),
        pytest.param({"type": "array", "items": INT, "minItems": 10**9}, 10, id="long array"),
        pytest.param(
            obj(**{f"k{n}": {"pattern": f"^a{{1,{100 + n}}}$"} for n in range(100)}), 3600, id="many patterns"
        ),
        pytest.param(
            obj(**{f"k{n}": INT for n in range(50)}) | {"anyOf": [{"required": [f"k{n}"]} for n in range(5)]},
            200,
            id="branches that end alike",
        ),
        pytest.param(_nested(90), 400, id="deep"),
        pytest.param(_doubling(16), 20, id="references that double"),
        pytest.param(
            obj() | {"dependentRequired": {f"a{n}": [f"b{n}"] for n in range(30)}}, 2000, id="many conditions"
        ),
        pytest.param('{"minimum": 1e999999999, "minLength": 1e99}', 300, id="huge numbers"),
    ],
)
def test_a_large_schema_makes_a_grammar_of_modest_size(schema, most_rules):
    assert parsed(schema).lower().text.count("::=") <= most_rules


@pytest.mark.parametrize("name", LONG_STRINGS)
def test_the_engine_reads_its_vocabulary_for_few_states_of_a_long_string(name):
    schema, _ = LONG_STRINGS[name]
    with_a_class_that_leads_on = re.findall(r"^(\w+) ::= .*\] (?!\1\b)r", parsed(schema).lower().text, re.MULTILINE)
    assert len(with_a_class_that_leads_on) < 50


def test_a_string_with_no_limit_keeps_its_own_mask_beside_one_that_shares():
    lowered = parsed(obj(a={"type": "string"}, b={"maxLength": 255})).lower().text
    assert re.search(r"^(\w+) ::= .* \| \[\^\S+\] \1 ", lowered, re.MULTILINE)
