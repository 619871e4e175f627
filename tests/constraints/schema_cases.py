"""Schemas, with texts that can and cannot be decoded under them. The real xgrammar is held to the same table."""

from typing import NamedTuple


class Case(NamedTuple):
    schema: dict
    decodes: list[str]
    stops: list[str]


def obj(required="", **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


INT, STR = {"type": "integer"}, {"type": "string"}
DRAFT4 = {"$schema": "http://json-schema.org/draft-04/schema#"}

# Whatever is decoded under these is valid.
ENFORCED = {
    "keys keep their order": Case(obj("za", z=INT, a=INT), ['{"z": 1, "a": 2}', '{"z":1,"a":2}'], ['{"a": 2, "z": 1}']),
    "whitespace is bounded": Case(obj(a=INT), ["{}"], ['{\n"a": 1}', '{"a":  1}', " {}", "{} "]),
    "objects are closed": Case(
        obj("b", a=INT, b={}, c=INT), ['{"b": [null], "c": 1}'], ['{"b": 1, "d": 1}', '{"a": 1}']
    ),
    "a required key need not be declared": Case(
        obj("b", a=INT) | {"additionalProperties": False, "patternProperties": {"^b$": INT}, "maxProperties": 1},
        ['{"b": 1}'],
        ['{"a": 1}', '{"b": "x"}'],
    ),
    "keys are escaped": Case(
        obj(**{'"\\\n\x01f': INT, "键😀": INT}), ['{"\\"\\\\\\n\\u0001f": 1, "键😀": 2}'], ['{""\\\n": 1}']
    ),
    "properties imply an object": Case({"properties": {"a": INT}}, ['{"a": 1}'], ["1", '"a"']),
    "member counts": Case(
        obj(a=INT, b=INT, c=INT) | {"minProperties": 1, "maxProperties": 2},
        ['{"a": 1, "c": 1}'],
        ["{}", '{"a": 1, "b": 1, "c": 1}'],
    ),
    "allOf is merged": Case(
        {"allOf": [{"$ref": "#/$defs/base"}], **obj("b", b=STR, a={"maximum": 5}), "$defs": {"base": obj("a", a=INT)}},
        ['{"a": 5, "b": ""}'],
        ['{"a": 6, "b": ""}', '{"b": ""}'],
    ),
    "oneOf keeps its branches apart": Case(
        obj(a=INT, b=INT) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        ['{"a": 1}', '{"b": 1}'],
        ['{"a": 1, "b": 1}', "{}"],
    ),
    "oneOf of ranges": Case(INT | {"oneOf": [{"minimum": 1}, {"maximum": 2}]}, ["0", "3"], ["1", "2"]),
    "oneOf of closed objects": Case(
        {"oneOf": [obj(a=INT) | {"additionalProperties": False}, obj(b=INT) | {"additionalProperties": False}]},
        ['{"a": 1}', '{"b": 1}'],
        ["{}"],
    ),
    "if and then": Case(
        obj("k", k={"enum": ["x", "y"]}, n=INT)
        | {"if": {"properties": {"k": {"const": "x"}}}, "then": {"required": ["n"]}},
        ['{"k": "x", "n": 1}', '{"k": "y"}'],
        ['{"k": "x"}'],
    ),
    "not": Case({"enum": [1, 2, "a", None], "not": {"anyOf": [{"const": 2.0}, STR]}}, ["1", "null"], ["2", '"a"']),
    "dependencies": Case(
        obj(a=INT, b=INT) | {"dependentRequired": {"a": ["b"]}}, ['{"b": 1}', '{"a": 1, "b": 1}'], ['{"a": 1}']
    ),
    "recursion": Case(
        obj("k", k={"type": "array", "items": {"$ref": "#"}}), ['{"k": [{"k": []}, {"k": []}]}'], ['{"k": [{}]}']
    ),
    "an optional dead end is left out": Case(
        obj(a={"$ref": "#/$defs/a"}) | {"$defs": {"a": obj("a", a={"$ref": "#/$defs/a"})}}, ["{}"], ['{"a": {}}']
    ),
    "identifiers and anchors": Case(
        {"$id": "urn:example:root", **obj("ab", a={"$ref": "#n"}, b={"$ref": "https://example.com/x/b"})}
        | {
            "$defs": {
                "n": {"$anchor": "n", **INT},
                "b": {"$id": "https://example.com/x/b", "$ref": "#/$defs/n", "$defs": {"n": STR}},
            }
        },
        ['{"a": 1, "b": ""}'],
        ['{"a": 1, "b": 1}'],
    ),
    "tuples": Case({"prefixItems": [INT, STR], "minItems": 1}, ["[1]", '[1, ""]'], ["[]", '[1, "", 1]']),
    "draft 4": Case(
        DRAFT4 | {"items": [INT | {"enum": [1.0, 2], "maximum": 2, "exclusiveMaximum": True}], "additionalItems": STR},
        ['[1, ""]'],
        ["[1.0]", "[2]"],
    ),
    "item counts": Case({"items": INT, "minItems": 2, "maxItems": 3}, ["[1, 2]", "[1,2,3]"], ["[1]", "[1, 2, 3, 4]"]),
    "distinct items": Case({"items": {"enum": ["a", "b"]}, "uniqueItems": True}, ['["b", "a"]', "[]"], ['["a", "a"]']),
    "contains": Case({"items": INT, "contains": {"const": 7}}, ["[7, 1]"], ["[1]", "[]"]),
    "digits are bounded": Case({"type": "number"}, [str(2**64), "-1.5e-7"], ["1" * 21, "0." + "3" * 18, "01", "1e999"]),
    "decimal bounds": Case({"exclusiveMinimum": -0.25, "maximum": 1}, ["-0.249", "0", "1.0"], ["-0.25", "1.01"]),
    "multipleOf": Case({"multipleOf": 0.05, "minimum": 0}, ["12.35", "3"], ["12.34", "-1"]),
    "huge bounds": Case({"minimum": 0, "maximum": 1.7976931348623157e308}, ["12.5"], ["-1"]),
    "strings": Case(STR, ['"é😀\\n\\u00e9\\""', '""'], ['"\n"', '"\x01"', '"\\ud800"', '"\\x"']),
    "length counts characters": Case({"minLength": 2, "maxLength": 3}, ['"😀\\n"', '"字字字"'], ['"\\n"', '"abcd"']),
    "long strings are counted exactly": Case(
        obj(a={"minLength": 30, "maxLength": 60}),
        [f'{{"a": "{text}"}}' for text in ("word " * 6, "word " * 11 + "end\\n.")],
        [f'{{"a": "{text}"}}' for text in ("word " * 5 + "end.", "word " * 12 + ".")],
    ),
    "branches that end alike keep their own demands": Case(
        {"anyOf": [obj("ac", a=INT, c=INT, d=INT), obj("b", b=INT, c=INT, d=INT)]},
        ['{"a": 1, "c": 1}', '{"b": 1}', '{"b": 1, "d": 1}'],
        ['{"a": 1}', '{"a": 1, "d": 1}', '{"a": 1, "b": 1, "c": 1}'],
    ),
    "a pattern lets out no raw quote": Case({"pattern": r"^[^a]\S\s$"}, ['"\\"\\\\\\t"'], ['""b "', '"bb\t"']),
    "a pattern with lengths": Case(
        {"pattern": "^[a-z]+(-[a-z]+)*$", "maxLength": 4}, ['"a-bc"'], ['"abc-"', '"a-bcd"']
    ),
    "a pattern is searched for": Case({"pattern": "@"}, ['"a@b"'], ['"ab"']),
    "lookarounds": Case({"pattern": r"^(?=.*\d)(?!0)\w{2,4}$"}, ['"ab1"'], ['"abc"', '"0a"']),
    "dates are real": Case({"format": "date"}, ['"2000-02-29"', '"2024-12-31"'], ['"1900-02-29"', '"2024-04-31"']),
    "x-guidance loosens nothing": Case(
        obj("a", a=INT) | {"x-guidance": {"whitespace_pattern": ".*"}}, ['{"a": 1}'], ['{x"a": 1}']
    ),
}

# Under these, some of the work is left to the check.
CHECKED = {
    "an object with no declared keys is open": Case({"type": "object"}, ['{"any": {"thing": [1]}}'], ["[]"]),
    "so is one that asks to be": Case(obj(a=INT) | {"additionalProperties": STR}, ['{"a": 1, "x": ""}'], ['{"x": 1}']),
    "keys by pattern": Case({"patternProperties": {"^x-": INT}}, ['{"x-a": 1}'], ['{"y": 1}', '{"x-a": ""}']),
    "keys by name": Case({"propertyNames": {"enum": ["a"]}, "additionalProperties": INT}, ['{"a": 1}'], ['{"b": 1}']),
    "an object opens if it must": Case(obj(a=INT) | {"minProperties": 2}, ['{"a": 1, "b": 1}'], ['{"a": 1}']),
    "narrowing that leaves no valid text is undone": Case(
        obj(a=INT) | {"not": {"properties": {"a": {}}, "additionalProperties": False}}, ['{"a": 1, "b": 1}'], ["1"]
    ),
    "so is a type that was only implied": Case({"minimum": 2, "maximum": 1}, ["null"], ["1"]),
    "a backreference does not open the object": Case(
        obj("a", a={"pattern": r"^(x{9})\1$"}), ['{"a": "b"}'], ['{"a": "b", "c": 1}']
    ),
    "a long maxLength": Case(STR | {"maxLength": 50_000}, ['"abc"'], ["1"]),
    "a long minLength": Case(STR | {"minLength": 300}, [f'"{"a" * 300}"'], ['"a"']),
}

# The states of these strings share their token masks. Each has a long text that it allows.
LONG_STRINGS = {
    "a maxLength": ({"maxLength": 255}, "a-a " * 63),
    "both lengths": ({"minLength": 40, "maxLength": 100}, "a" * 100),
    "one length": ({"minLength": 70, "maxLength": 70}, "a" * 70),
    "a minLength": ({"minLength": 200}, "a " * 110),
    "a count in a pattern": ({"pattern": "^[a-z]([-a-z]{0,98}[a-z])?$"}, "a-" * 49 + "aa"),
    "a pattern with a length": ({"pattern": r"^\S(.*\S)?$", "maxLength": 200}, "a " * 99 + "aa"),
    "counted words": ({"pattern": r"^(\S+\s+){0,49}\S+$"}, "a " * 49 + "aa"),
}
