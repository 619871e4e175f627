import json
import socket

import pytest

from tests.constraints.schema_texts import parsed
from textgen_runtime.constraints.types import ConstraintError


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ("", "not usable JSON"),
        ('{"type": "string", "type": "null"}', 'the key "type" is repeated'),
        ('{"maximum": NaN}', "NaN"),
        ("[]", "a schema is a JSON object"),
        ({"properties": {"a": {"type": "str"}}}, 'at /properties/a/type: "str" is not one of'),
        ({"properties": {"a": {"required": True}}}, "at /properties/a/required"),
        ({"pattern": "("}, 'at /pattern: "(" is not a "regex"'),
        ({"$schema": "http://json-schema.org/draft-03/schema#"}, "not draft 4, 6, 7"),
        ({"$ref": "#/$defs/missing"}, "/$defs/missing"),
        ({"$ref": "other.json"}, "'other.json', and nothing is fetched"),
        ({"$ref": "http://[bad"}, "is not a URI"),
        # Read as draft 4 for the sake of the flag, it would lose its const.
        ({"minimum": 1, "exclusiveMinimum": True, "const": 2}, "at /exclusiveMinimum"),
        ({"$ref": "#"}, "no base case"),
        (
            {"$ref": "#/$defs/a", "$defs": {"a": {"allOf": [{"$ref": "#/$defs/b"}]}, "b": {"$ref": "#/$defs/a"}}},
            "no base case",
        ),
        ({"type": "object", "properties": {"next": {"$ref": "#"}}, "required": ["next"]}, "no base case"),
        ({"type": "array", "items": {"$ref": "#"}, "minItems": 1}, "no base case"),
        (False, "no JSON value satisfies"),
        ({"enum": []}, "no JSON value satisfies"),
        ({"not": {}}, "no JSON value satisfies"),
        ({"type": "integer", "enum": ["1"]}, "no JSON value satisfies"),
        ({"type": "integer", "minimum": 1.2, "maximum": 1.8}, "no JSON value satisfies"),
        ({"type": "string", "minLength": 3, "maxLength": 2}, "no JSON value satisfies"),
        ({"type": "string", "pattern": "^a", "maxLength": 0}, "no JSON value satisfies"),
        (
            {"type": "string", "format": "date-time", "pattern": r"^\d{4}-\d\d-\d\dT\d\d:\d\dZ$"},
            r"the format date-time and the pattern `^\d{4}-\d\d-\d\dT\d\d:\d\dZ$`",
        ),
        ({"type": "string", "format": "uuid", "maxLength": 32}, "the format uuid and the maxLength 32"),
        (
            {
                "type": "object",
                "properties": {"a": {"type": "string", "format": "email", "pattern": "^\\w+$"}},
                "required": ["a"],
            },
            "the format email and the pattern",
        ),
        ({"allOf": [{"type": "string"}, {"type": "null"}]}, "no JSON value satisfies"),
        ({"type": "object", "required": ["a"], "additionalProperties": False}, "no JSON value satisfies"),
        pytest.param({"description": "x" * 1_000_000}, "the limit is 1,000,000", id="large"),
        pytest.param('{"not":' * 300 + "{}" + "}" * 300, "nested more than 200", id="deep"),
    ],
)
def test_the_message_names_the_cause(schema, cause):
    with pytest.raises(ConstraintError) as refusal:
        parsed(schema).lower()
    assert cause in str(refusal.value)


def test_nothing_is_fetched(tmp_path):
    (tmp_path / "s.json").write_text(json.dumps({"type": "string"}))
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for address in (f"http://127.0.0.1:{server.getsockname()[1]}/s.json", (tmp_path / "s.json").as_uri()):
            for keyword in ("$ref", "$dynamicRef", "$schema"):
                with pytest.raises(ConstraintError, match=r"s\.json"):
                    parsed({keyword: address})
        with pytest.raises(BlockingIOError):
            server.accept()
