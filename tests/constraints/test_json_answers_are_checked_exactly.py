import pytest

from tests.constraints.schema_texts import parsed

DRAFT4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
BESIDE_A_REF = {"$ref": "#/definitions/n", "maximum": 1, "definitions": {"n": {"type": "integer"}}}


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("", "Expecting value"),
        ("NaN", "NaN is not a JSON number"),
        ("[-Infinity]", "-Infinity is not a JSON number"),
        ('[{"a": 1, "\\u0061": 1}]', 'the key "a" is repeated'),
        ('"\\ud83d"', "half of a surrogate pair"),
        ('{"\\uDE00": 1}', "half of a surrogate pair"),
        ('"\ud83d"', "half of a surrogate pair"),
        ("{} {}", "Extra data at character 3"),
        ('"a\tb"', "Invalid control character"),
        ("[1,]", "at character"),
        ("01", "Extra data"),
        ("1٣", "Extra data"),
        ("\ufeff1", "Expecting value"),
        ("\u00a01", "Expecting value"),
        ("1e" + "9" * 30, "exponent is out of range"),
        pytest.param("[" * 201 + "]" * 201, "nested more than 200", id="deep"),
        pytest.param("[" * 100_000, "nested more than 200", id="deeper"),
    ],
)
def test_json_means_strict_json(answer, cause):
    assert cause in parsed({}).check(answer)


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"type": "object"}, ' \r\n\t{ "a" : "\\ud83d\\ude00 \\\\ud83d" }\n', "[]"),
        ({"maximum": 0.1}, "0.10", "0.1000000000000000000001"),
        ({"const": 10**30}, "1e30", str(10**30 + 1)),
        pytest.param({"type": "integer"}, "9" * 5000, "9" * 5000 + ".5", id="long"),
        ({"exclusiveMinimum": 0}, "1e-400", "-0.0"),
        ({"multipleOf": 0.01}, "19.99", "19.991"),
        ({"uniqueItems": True}, "[1, true]", "[1, 1.0]"),
        ({"maxLength": 1}, '"\\ud83d\\ude00"', '"ab"'),
        ({"pattern": r"^\d$"}, '"3"', '"٣"'),
        ({"pattern": "^a$"}, '"a"', '"a\\n"'),
        ({"pattern": r"^(.)\1$"}, '"aa"', '"ab"'),
        ({"pattern": r"^\<a\>$"}, '"<a>"', '"a"'),
        ({"format": "date"}, '"2024-02-29"', '"2023-02-29"'),
        ({"format": "no-such-format", "type": "string"}, '"x"', "1"),
        ({"oneOf": [{"minimum": 1}, {"maximum": 2}]}, "3", "1"),
        ({"type": "integer"}, "1.0", "1.5"),
        (DRAFT7 | {"format": "uuid"}, '"123e4567-e89b-12d3-a456-426614174000"', '"zz"'),
        (DRAFT4 | {"format": "uri-reference", "type": ["string", "null"]}, "null", '"a b"'),
        (DRAFT4 | {"type": "integer"}, "1", "1.0"),
        (DRAFT4 | {"minimum": 1, "exclusiveMinimum": True}, "2", "1"),
        (DRAFT7 | BESIDE_A_REF, "2", '"a"'),
        (BESIDE_A_REF, "1", "2"),
        ({"$ref": DRAFT7["$schema"]}, '{"type": "string"}', '{"type": 3}'),
        ({"additionalProperties": False, "x-guidance": {"lenient": True}}, "{}", '{"a": 1}'),
        # No draft is named, and the spelling is an older one's.
        ({"items": [{"type": "string"}], "additionalItems": False}, '["a"]', '["a", "b"]'),
        ({"minimum": 1, "exclusiveMinimum": True}, "2", "1"),
        # Loosely written, but not in doubt.
        ({"$ref": "#/$defs/Page<条 目>", "$defs": {"Page<条 目>": {"type": "null"}}}, "null", "1"),
        ({"pattern": r"^[\w-.]+\Z"}, '"a-.b"', '"a,b"'),
        ({"pattern": "^{{[^]{2}}}$"}, '"{{ab}}"', '"{{a}}"'),
    ],
)
def test_the_verdict_is_exact(schema, valid, invalid):
    assert parsed(schema).check(valid) is None
    assert parsed(schema).check(invalid)


@pytest.mark.parametrize(
    ("schema", "answer", "complaint"),
    [
        (
            {"properties": {"a/b": {"items": {"maximum": 5}}}},
            '{"a/b": [1, 7]}',
            "at /a~1b/1: 7 is greater than the maximum of 5",
        ),
        ({"enum": ["正面", "b", "c", "d"]}, '"x"', '"x" is not one of ["正面", "b", "c", "d"]'),
        ({"anyOf": [{"type": "null"}, {"type": "object", "required": ["id"]}]}, "{}", '"id" is a required property'),
    ],
)
def test_a_complaint_says_where_and_why(schema, answer, complaint):
    assert parsed(schema).check(answer) == complaint


def test_a_complaint_is_short_however_much_is_wrong():
    complaint = parsed({"items": {"maxLength": 3}}).check(str(["x" * 9000] * 50).replace("'", '"'))
    assert len(complaint) < 600
    assert complaint.endswith("is longer than 3 characters")
