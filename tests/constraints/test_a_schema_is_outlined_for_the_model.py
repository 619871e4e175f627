import json
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from textgen_runtime.constraints import schema
from textgen_runtime.constraints.types import MAX_DESCRIPTION


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: list[str] = Field(max_length=3)


class Person(BaseModel):
    """Someone in the text."""

    age: int | None = Field(ge=0, description="In whole\n    years")
    pet: Cat | Dog
    friends: list["Person"] = []


def outline(value):
    return schema.parse(json.dumps(value)).describe().text.splitlines()


def test_references_unions_and_recursion_are_spelled_out():
    assert outline(Person.model_json_schema()) == [
        "object: Someone in the text.",
        "- age (integer or null, minimum 0): In whole years",
        "- pet (one option)",
        "  - option 1 (object)",
        '    - kind ("cat")',
        "  - option 2 (object)",
        '    - kind ("dog")',
        "    - tricks (array, maxItems 3; each item string)",
        "- friends (optional array; each item object, like the whole): Someone in the text.",
    ]


@pytest.mark.parametrize(
    ("value", "line"),
    [
        ({"properties": {"a b": {"type": "string", "nullable": True}}}, '- "a b" (optional string or null)'),
        ({"allOf": [{"properties": {"a": {"type": "null"}}}, {"required": ["a"]}]}, "- a (null)"),
        ({"additionalProperties": {"type": "number"}}, "- any key (number)"),
        ({"prefixItems": [{"type": "null"}, {"const": 1}]}, "- item 2 (1)"),
        ({"if": {}, "then": {"properties": {"b": {"description": "Why"}}}}, "- b, in some cases (any): Why"),
        (
            {"if": {}, "then": {"properties": {"b": {"const": 1}}}, "else": {"properties": {"b": {"const": 2}}}},
            "- b, in some cases (2)",
        ),
        ({"type": "object", "required": ["name"]}, "- name (any)"),
        ({"type": "array", "items": True}, "array"),
        ({"properties": {"a": {"type": "integer", "enum": list(range(5000))}}}, "- a (optional integer)"),
    ],
)
def test_each_way_to_name_a_part_gets_its_line(value, line):
    assert outline(value)[-1] == line


def test_a_schema_that_doubles_at_each_level_gives_a_short_outline():
    levels = {
        f"n{at}": {"anyOf": [{"$ref": f"#/$defs/n{at + 1}"}, {"items": {"$ref": f"#/$defs/n{at + 1}"}}]}
        for at in range(30)
    }
    lines = outline({"$ref": "#/$defs/n0", "$defs": levels | {"n30": {"type": "null"}}})
    assert 0 < len("\n".join(lines)) < MAX_DESCRIPTION
