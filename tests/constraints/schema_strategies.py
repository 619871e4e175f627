"""Small random schemas and values, drawn from so few keys and constants that keywords really interact."""

import json

from hypothesis import strategies as st

KEYS = st.sampled_from(["a", "b", "c"])
NUMBERS = st.sampled_from([-11, -1, -0.5, 0, 0.25, 1, 1.0, 2, 2.5, 10, 120])
STRINGS = st.sampled_from(["", "a", "b", "ab", "abc", "1", 'q"\\', "é\n", "😀", "2024-02-29", "2023-02-29"])
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | STRINGS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS | st.just("z"), inner, max_size=3),
    max_leaves=4,
)
TYPES = st.sampled_from(["object", "array", "string", "integer", "number", "boolean", "null"])
COUNTS = st.integers(0, 3)
PATTERNS = st.sampled_from(["^a", "b", "^[a-c]+$", '["]', "^[^a]*$", "^(?!ab)"])
KEY_LISTS = st.lists(KEYS, max_size=2, unique=True)

PLAIN = {
    "type": TYPES | st.lists(TYPES, min_size=1, max_size=3, unique=True),
    "enum": st.lists(VALUES, min_size=1, max_size=3),
    "const": VALUES,
    **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], NUMBERS),
    "multipleOf": st.sampled_from([0.25, 0.1, 2, 3, 10]),
    **dict.fromkeys(["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"], COUNTS),
    "pattern": PATTERNS,
    "format": st.just("date"),
    "uniqueItems": st.booleans(),
    "required": KEY_LISTS,
    "dependentRequired": st.dictionaries(KEYS, KEY_LISTS, max_size=2),
}
ONE = ["items", "contains", "additionalProperties", "propertyNames", "unevaluatedProperties", "not"]
MANY = ["allOf", "anyOf", "oneOf", "prefixItems"]


@st.composite
def subschemas(draw, depth, may_recurse=False):
    if draw(st.integers(0, 11)) == 11:
        return draw(st.sampled_from([True, False, *[{"$ref": "#"}] * (2 * may_recurse)]))
    keywords = [*PLAIN, "type", "type", *([*ONE, *MANY, "properties", "properties", "patternProperties", "if"] * depth)]
    schema = {}
    for keyword in draw(st.lists(st.sampled_from(keywords), min_size=1, max_size=4)):
        same_value = keyword in ("allOf", "anyOf", "oneOf", "not", "if")
        inner = subschemas(depth - 1, may_recurse or not same_value)
        if keyword in PLAIN:
            schema[keyword] = draw(PLAIN[keyword])
        elif keyword in ONE:
            schema[keyword] = draw(inner)
        elif keyword in MANY:
            schema[keyword] = draw(st.lists(inner, min_size=1, max_size=3))
        elif keyword == "if":
            schema |= {"if": draw(inner), "then": draw(inner), "else": draw(inner)}
        else:
            schema[keyword] = draw(st.dictionaries(KEYS if keyword == "properties" else PATTERNS, inner, max_size=3))
    return schema


# Any mixture of keywords, as JSON text.
SCHEMAS = subschemas(2).map(json.dumps)


def _bounded(kind, least, most, bounds, **more):
    return st.fixed_dictionaries({"type": st.just(kind)}, optional={least: bounds, most: bounds, **more})


def _containers(inner):
    closed = {"type": st.just("object"), "properties": st.dictionaries(KEYS, inner)}
    return st.one_of(
        _bounded("array", "minItems", "maxItems", COUNTS, prefixItems=st.lists(inner, min_size=1, max_size=2)).flatmap(
            lambda array: inner.map(lambda items: array | {"items": items})
        ),
        st.fixed_dictionaries(closed, optional={"maxProperties": COUNTS}).flatmap(
            lambda schema: KEY_LISTS.map(
                lambda keys: schema | {"required": [k for k in keys if k in schema["properties"]]}
            )
        ),
        st.fixed_dictionaries({"anyOf": st.lists(inner, min_size=1, max_size=3)}),
    )


# Only keywords that the manual lists as enforced while decoding.
ENFORCED_SCHEMAS = st.recursive(
    st.one_of(
        _bounded("integer", "minimum", "exclusiveMaximum", NUMBERS, multipleOf=PLAIN["multipleOf"]),
        _bounded("number", "exclusiveMinimum", "maximum", NUMBERS, multipleOf=PLAIN["multipleOf"]),
        _bounded("string", "minLength", "maxLength", COUNTS, pattern=PATTERNS),
        st.fixed_dictionaries({"enum": PLAIN["enum"]}, optional={"type": TYPES}),
    ),
    _containers,
    max_leaves=5,
).map(json.dumps)
