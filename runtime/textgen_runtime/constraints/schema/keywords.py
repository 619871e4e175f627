"""What each keyword that is not logic demands of a value, and what it takes to fail it."""

from collections.abc import Iterator
from typing import Any

from textgen_runtime.constraints.schema.document import Document, Draft, Node
from textgen_runtime.constraints.schema.shape import (
    ALL_TYPES,
    FORBIDDEN,
    NUMBERS,
    Bound,
    Count,
    Items,
    Members,
    Shape,
    Term,
    Terms,
)
from textgen_runtime.constraints.schema.strict_json import identity

OBJECT, ARRAY, STRING = frozenset({"object"}), frozenset({"array"}), frozenset({"string"})

# Each keyword passes every value of the other types.
_CONCERNS = {
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"), NUMBERS),
    **dict.fromkeys(("minLength", "maxLength", "pattern", "format", "contentEncoding", "contentMediaType"), STRING),
    **dict.fromkeys(("minItems", "maxItems", "items", "prefixItems", "additionalItems"), ARRAY),
    **dict.fromkeys(("contains", "uniqueItems", "unevaluatedItems"), ARRAY),
    **dict.fromkeys(("minProperties", "maxProperties", "required", "properties", "patternProperties"), OBJECT),
    **dict.fromkeys(("additionalProperties", "propertyNames", "unevaluatedProperties"), OBJECT),
}
_COUNTED = {"Length": "length", "Items": "item_count", "Properties": "member_count"}
_COUNTS = {end + noun: field for noun, field in _COUNTED.items() for end in ("min", "max")}


def demands(document: Document, node: Node) -> Shape:
    """All of a node's plain keywords together."""
    given = node.keywords

    def terms(schema: Any) -> Terms:
        return () if schema is True or schema == {} else (Term(document.child(node, schema)),)

    def if_given(*keywords: str) -> Terms | None:
        return next((terms(given[keyword]) for keyword in keywords if keyword in given), None)

    members = Members(
        {key: terms(schema) for key, schema in given.get("properties", {}).items()},
        {pattern: terms(schema) for pattern, schema in given.get("patternProperties", {}).items()},
        if_given("additionalProperties"),
        declares="properties" in given or "patternProperties" in given,
    )
    first, rest = ("items", "additionalItems") if isinstance(given.get("items"), list) else ("prefixItems", "items")
    shape = Shape(
        types=_types(given["type"]) if "type" in given else ALL_TYPES,
        typed="type" in given,
        # A format is no sign of a string: int32 and double are formats too.
        implied=frozenset().union(*(_CONCERNS.get(keyword, ()) for keyword in given if keyword != "format")),
        steps=(given["multipleOf"],) if "multipleOf" in given else (),
        length=_count(given, "Length"),
        patterns=(given["pattern"],) if "pattern" in given else (),
        formats=(given["format"],) if "format" in given else (),
        item_count=_count(given, "Items"),
        items=Items(tuple(map(terms, given.get(first, ()))), if_given(rest)),
        contains=((terms(given["contains"]), _size(given.get("minContains", 1))),) if "contains" in given else (),
        unique=given.get("uniqueItems", False),
        member_count=_count(given, "Properties"),
        members=(members,) if members != Members() else (),
        required=tuple(dict.fromkeys(given.get("required", ()))),
        keys=if_given("propertyNames") or (),
    )
    for values in _value_lists(node):
        shape &= Shape(values={identity(value): value for value in values})
    for is_low, bound in _bounds(node):
        shape &= Shape(low=bound) if is_low else Shape(high=bound)
    return shape


def failures(document: Document, node: Node) -> Iterator[Shape]:
    """Every way to fail one of a node's plain keywords."""
    for values in _value_lists(node):
        yield Shape(excluded=frozenset(map(identity, values)))
    for is_low, (value, exclusive) in _bounds(node):
        beyond = Bound(value, not exclusive)
        yield Shape(NUMBERS, high=beyond) if is_low else Shape(NUMBERS, low=beyond)
    for keyword, value in node.keywords.items():
        if keyword == "type":
            yield Shape(ALL_TYPES - _types(value))
            if node.draft is Draft.V4 and _types(value) & NUMBERS == {"integer"}:  # there, 1.0 is no integer
                yield Shape(frozenset({"integer"}), vague=True)
        elif keyword == "required":
            yield from (without(key, OBJECT) for key in value)
        elif keyword == "properties":
            for key, schema in value.items():
                failed = (Term(document.child(node, schema), holds=False),)
                yield Shape(OBJECT, required=(key,), members=(Members({key: failed}),))
        elif keyword == "items" and not isinstance(value, list):
            yield Shape(ARRAY, contains=(((Term(document.child(node, value), holds=False),), 1),))
        elif keyword in _COUNTS:
            count = Count(most=_size(value) - 1) if keyword.startswith("min") else Count(least=_size(value) + 1)
            counted: dict[str, Any] = {_COUNTS[keyword]: count}
            yield Shape(_CONCERNS[keyword], **counted)
        elif keyword in _CONCERNS and not keyword.lower().endswith(("minimum", "maximum")):
            yield Shape(_CONCERNS[keyword], vague=True)


def without(key: str, types: frozenset[str] = ALL_TYPES) -> Shape:
    return Shape(types, members=(Members({key: FORBIDDEN}),))


def _types(names: str | list[str]) -> frozenset[str]:
    listed = [names] if isinstance(names, str) else names
    return frozenset().union(*(NUMBERS if name == "number" else {name} for name in listed))


def _value_lists(node: Node) -> Iterator[list[Any]]:
    if "enum" in node.keywords:
        yield node.keywords["enum"]
    if "const" in node.keywords:
        yield [node.keywords["const"]]


def _bounds(node: Node) -> Iterator[tuple[bool, Bound]]:
    for is_low, inclusive, exclusive in ((True, "minimum", "exclusiveMinimum"), (False, "maximum", "exclusiveMaximum")):
        flag_or_bound = node.keywords.get(exclusive, False)  # draft 4 has the flag
        if inclusive in node.keywords:
            yield is_low, Bound(node.keywords[inclusive], exclusive=flag_or_bound is True)
        if not isinstance(flag_or_bound, bool):
            yield is_low, Bound(flag_or_bound, exclusive=True)


def _count(given: dict[str, Any], noun: str) -> Count:
    most = given.get(f"max{noun}")
    return Count(_size(given.get(f"min{noun}", 0)), None if most is None else _size(most))


def _size(number: Any) -> int:
    return int(min(number, 2**63))  # it may be written 2.0, or 1e999
