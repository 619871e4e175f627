"""Tools' schemas as MCP servers and generators write them, which is often not quite JSON Schema. Pure."""

from collections.abc import Callable, Collection
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec import Raw

ANY_OBJECT = '{"type":"object"}'

_Unusable = Callable[[str, Any], bool]

_decode = msgspec.json.Decoder(float_hook=Raw).decode  # a number keeps all its digits
_encode = msgspec.json.encode

_DEFINITIONS = ("$defs", "definitions")
_SUBSCHEMA = (
    *("additionalProperties", "propertyNames", "unevaluatedProperties", "additionalItems", "unevaluatedItems"),
    *("contains", "not", "if", "then", "else"),
)
_SUBSCHEMAS = ("allOf", "anyOf", "oneOf", "prefixItems")
_SUBSCHEMAS_BY_NAME = ("properties", "patternProperties", "dependentSchemas", *_DEFINITIONS)
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_TYPE_NAMES = ("null", "boolean", "integer", "number", "string", "array", "object")
_VALUE_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(_SUBSCHEMA, (dict, bool)),
    **dict.fromkeys((*_SUBSCHEMAS, "enum", "required", "examples"), (list,)),
    **dict.fromkeys(_SUBSCHEMAS_BY_NAME, (dict,)),
    **dict.fromkeys(_COUNTS, (int,)),
    **dict.fromkeys(_BOUNDS, (int, Raw)),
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


def patterns(schema: str) -> dict[str, str]:
    """Returns each pattern in a well-formed schema, with a schema that has nothing else."""
    found: list[str] = []

    def note(keyword: str, value: Any) -> bool:
        found.extend(_patterns_in(keyword, value))
        return False

    _without(schema, note)
    return {each: _encode({"properties": {"a": {"pattern": each}}}).decode() for each in found}


def without_patterns(schema: str, unusable: Collection[str]) -> str:
    return _without(schema, lambda keyword, value: any(each in unusable for each in _patterns_in(keyword, value)))


def property_names(schema: str) -> list[str]:
    return list(_decode(schema).get("properties", ()))


def only_properties(schema: str, names: Collection[str]) -> str:
    """Returns what a well-formed schema says of these properties, and of which are required."""
    root = _decode(schema)
    kept = {"properties": {name: each if name in names else {} for name, each in root.get("properties", {}).items()}}
    beside = ("required", *(_DEFINITIONS if _has_reference(kept) else ()))
    return _encode({"type": "object", **kept, **{key: root[key] for key in beside if key in root}}).decode()


def _patterns_in(keyword: str, value: Any) -> Collection[str]:
    if keyword == "pattern":
        return [value]
    return value if keyword == "patternProperties" else ()


def _has_reference(value: object) -> bool:
    return b'"$ref"' in _encode(value)


def _may_tighten(keyword: str, value: object) -> bool:
    """Whether the keyword could come to allow less because a definition that it refers to allows more."""
    return keyword in ("not", "if", "oneOf") and _has_reference(value)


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
            names = value if type(value) is list else [value]
            return not names or any(name not in _TYPE_NAMES for name in names) or len(set(names)) < len(names)
        case "multipleOf":
            return not (value if type(value) is int else float(bytes(value))) > 0
        case "required":
            return not all(isinstance(name, str) for name in value) or len(set(value)) < len(value)
    return value < 0 if keyword in _COUNTS else keyword in (*_SUBSCHEMAS, "enum") and not value


def _resolves(reference: str, target: object) -> bool:
    start, *steps = unquote(reference).split("/")
    for step in steps:
        if isinstance(target, list):
            target = target[int(step)] if step.isdecimal() and len(step) < 9 and int(step) < len(target) else None
        else:
            target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
    return start == "#" and isinstance(target, dict | bool)


def _without(schema: str, unusable: _Unusable) -> str:
    given = _decode(schema)
    kept: Any = _pruned(given, unusable)
    if unusable is not _is_null and any(kept.get(key) != given.get(key) for key in _DEFINITIONS):
        kept = _pruned(kept, _may_tighten)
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
