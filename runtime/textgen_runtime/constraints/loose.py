"""Tools' schemas as MCP servers and generators write them, which is often not quite JSON Schema. Pure."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

import msgspec

ANY_OBJECT = '{"type":"object"}'

_Unusable = Callable[[str, Any], bool]

_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode

_SUBSCHEMA = (
    *("additionalProperties", "propertyNames", "unevaluatedProperties", "additionalItems", "unevaluatedItems"),
    *("contains", "not", "if", "then", "else"),
)
_SUBSCHEMAS = ("allOf", "anyOf", "oneOf", "prefixItems")
_SUBSCHEMAS_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_TYPE_NAMES = ("null", "boolean", "integer", "number", "string", "array", "object")
_VALUE_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(_SUBSCHEMA, (dict, bool)),
    **dict.fromkeys((*_SUBSCHEMAS, "enum", "required", "examples"), (list,)),
    **dict.fromkeys(_SUBSCHEMAS_BY_NAME, (dict,)),
    **dict.fromkeys(_COUNTS, (int,)),
    **dict.fromkeys(_BOUNDS, (int, Decimal)),
    **dict.fromkeys(("title", "description", "pattern", "format", "$ref"), (str,)),
    **dict.fromkeys(("uniqueItems", "deprecated", "readOnly", "writeOnly"), (bool,)),
    "items": (dict, bool),
}


def without_nulls(schema: str) -> str:
    """Returns the schema without the keywords that are null, which is how serializers write those that are unset."""
    return _without(schema, _is_null) if "null" in schema else schema


def well_formed(schema: str) -> str:
    """Returns the schema without the keywords that have no meaning as they are written."""
    root = _decode(schema)
    if not isinstance(root, dict):
        return ANY_OBJECT
    return _without(schema, lambda keyword, value: _is_malformed(keyword, value, root))


def without_patterns(schema: str) -> str:
    return _without(schema, lambda keyword, value: keyword in ("pattern", "patternProperties"))


def _is_null(keyword: str, value: object) -> bool:
    return value is None


def _is_malformed(keyword: str, value: Any, root: object) -> bool:
    if keyword in _VALUE_TYPES and type(value) not in _VALUE_TYPES[keyword]:
        return True
    match keyword:
        case "$schema" | "$id":
            return True
        case "$ref":
            return not _resolves(value, root)
        case "type":
            return not value or any(name not in _TYPE_NAMES for name in (value if type(value) is list else [value]))
        case "required":
            return not all(isinstance(name, str) for name in value) or len(set(value)) < len(value)
    return keyword in (*_SUBSCHEMAS, "enum") and not value


def _resolves(reference: str, target: object) -> bool:
    start, *steps = unquote(reference).split("/")
    for step in steps:
        members = dict(enumerate(target)) if isinstance(target, list) else target
        key = int(step) if isinstance(target, list) and step.isdecimal() else step.replace("~1", "/").replace("~0", "~")
        target = members.get(key) if isinstance(members, dict) else None
    return start == "#" and isinstance(target, dict | bool)


def _without(schema: str, unusable: _Unusable) -> str:
    given = _decode(schema)
    kept = _pruned(given, unusable)
    return schema if kept == given else _encode(kept).decode()


def _pruned(schema: object, unusable: _Unusable) -> object:
    """Returns a schema that allows all that the given one was meant to."""
    if not isinstance(schema, dict):
        return {} if unusable("items", schema) else schema  # judged as any keyword that holds one schema
    kept = {}
    for keyword, value in schema.items():
        if keyword in ("const", "default") or not unusable(keyword, value):
            kept[keyword] = _pruned_within(keyword, value, unusable)
    if unusable is not _is_null:
        _undo_tightening(schema, kept)
    return kept


def _undo_tightening(given: dict[str, object], kept: dict[str, object]) -> None:
    """Under these keywords, a subschema that allows more makes the whole allow less."""
    for keyword in ("not", "if", "oneOf"):
        if keyword in kept and kept[keyword] != given[keyword]:
            loosened = kept.pop(keyword)
            if keyword == "oneOf":
                kept.setdefault("anyOf", loosened)
    if "patternProperties" in given and "patternProperties" not in kept:
        kept.pop("additionalProperties", None)


def _pruned_within(keyword: str, value: object, unusable: _Unusable) -> object:
    if keyword in _SUBSCHEMAS_BY_NAME and isinstance(value, dict):
        return {name: _pruned(each, unusable) for name, each in value.items()}
    if keyword in (*_SUBSCHEMAS, "items") and isinstance(value, list):
        return [_pruned(each, unusable) for each in value]
    return _pruned(value, unusable) if keyword in (*_SUBSCHEMA, "items") else value
