import json
from urllib.parse import quote

import pytest

from tests.constraints.schema_texts import decodes, parsed
from textgen_runtime.constraints.types import ConstraintError

EDGED = r"\ba/.\b"
POINTER = "#/patternProperties/" + EDGED.replace("/", "~1")


def check(schema, value):
    return parsed(schema).check(json.dumps(value))


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"\Aa\Z", "a", "a\n"),
        (r"(?m)^a\Z", "b\na", "a\nb"),
        (r"(?i)\bgpu\b", "个GPU很", "GPUs"),
        (r"(?u)\bé", "aé", "é"),
        (r"(?i)^(?=.)[^\W_]+$", "Ks", "é"),
        (r"^(?s:.).$", "\na", "a\n"),
        (r"(?s)^a.\b", "a\nb", "a\né"),
        ("(?x) ^ a # no [\n [0-9] $", "a1", "a 1"),
        (r"^(?P<n>a)\U00000062$", "ab", "a"),
        (r"^[\p{Han}\_]\pL$", "中a", "pa"),
        (r"^.{1,50000}\b", "a", "é"),
    ],
)
def test_spellings_from_other_dialects(pattern, good, bad):
    schema = {"pattern": pattern}
    assert (check(schema, good), bool(check(schema, bad))) == (None, True)
    grammar = parsed(schema).grammar()
    assert [decodes(grammar, json.dumps(each, ensure_ascii=False)) for each in (good, bad)] == [True, False]


@pytest.mark.parametrize("pattern", [r"\b(", r"\ba)(b", "\\b\\", r"[\d", "[z-a]", r"\d{,3}", r"[\u{110000}]"])
def test_a_malformed_pattern_is_refused_as_it_was_written(pattern):
    with pytest.raises(ConstraintError) as refusal:
        parsed({"pattern": pattern})
    assert f'{json.dumps(pattern)} is not a "regex"' in str(refusal.value)


@pytest.mark.parametrize("pointer", [POINTER, "#" + quote(POINTER[1:])])
def test_a_reference_may_run_through_a_pattern(pointer):
    schema = {"patternProperties": {EDGED: {"type": "integer"}}, "properties": {"n": {"$ref": pointer}}}
    assert (check(schema, {"n": 1}), bool(check(schema, {"n": ""}))) == (None, True)
    assert not decodes(parsed(schema).grammar(), '{"n": ""}')


def test_a_property_named_like_the_keyword_holds_no_patterns():
    schema = {"properties": {"patternProperties": {".": {"type": "null"}}}, "$ref": "#/properties/patternProperties/."}
    assert check(schema, None) is None


def test_two_spellings_of_one_key_both_apply():
    schema = {"patternProperties": {r"\ba\Z": {"minimum": 1}, r"\ba$": {"maximum": 1}}}
    assert [check(schema, {"éa": number}) is None for number in (0, 1, 2)] == [False, True, False]


@pytest.mark.parametrize(
    ("schema", "value", "message"),
    [
        ({"pattern": r"\ba"}, "ba", r'"ba" does not match "\ba"'),
        ({"pattern": r"\b(?=a)"}, "ba", r'"ba" does not match "\b(?=a)"'),
        ({"propertyNames": {"pattern": r"\ba"}}, {"ba": 0}, r'"ba" does not match "\ba"'),
        ({"not": {"pattern": r"\ba"}}, "a", r'{"pattern":"\\ba"} is not allowed for "a"'),
        ({"not": {"patternProperties": {r"\d": {}}}}, 0, r'{"patternProperties":{"\\d":{}}} is not allowed for 0'),
        (
            {"patternProperties": {EDGED: {}}, "not": {"$ref": POINTER}},
            0,
            f'{{"$ref":{json.dumps(POINTER)}}} is not allowed for 0',
        ),
    ],
)
def test_messages_quote_what_the_caller_wrote(schema, value, message):
    assert check(schema, value) == message


@pytest.mark.parametrize("pattern", [r"\bpassword\b", r"\b(\w+\s?)+\b!", r"\w+\B!|password"])
def test_word_edges_need_no_backtracking(pattern):
    schema = {"pattern": pattern, "allOf": [{"pattern": "^(?=a)"}]}
    assert check(schema, "a" * 1_000_000 + "?password!") is None


@pytest.mark.parametrize(
    "negate",
    [
        lambda pattern: {"propertyNames": {"not": {"pattern": pattern}}},
        lambda pattern: {"propertyNames": {"if": {"pattern": pattern}, "then": False}},
        lambda pattern: {"patternProperties": {pattern: False}},
    ],
)
def test_a_match_that_is_given_up_is_no_pass(negate):
    schema = negate(r"^(a|a)*\1\b$|c") | {"pattern": r"\ba"}
    assert "backtracking" in check(schema, {"a" * 40 + "c": 0})


def test_a_pattern_left_to_the_check_keeps_the_grammar_narrow():
    schema = {"properties": {"a": {"pattern": r"\bx{700}"}}, "required": ["a"]}
    assert not decodes(parsed(schema).grammar(), '{"a": "b", "c": 1}')
