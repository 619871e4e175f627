"""From pydantic's JSON Schema to the structural subset of OpenAPI 3.0 that a CRD may hold."""

from typing import Any

from pydantic import BaseModel

Schema = dict[str, Any]

# The API server holds bounds as floats, and one that rounds beyond int64 would refuse every value.
_LARGEST_EXACT = 2**53


def structural_schema(model: type[BaseModel]) -> Schema:
    """References are inlined and null is left out. Scalar defaults stay, for the caller to keep or to describe."""
    schema = model.model_json_schema()
    return _convert(schema, schema.pop("$defs", {}))


def _convert(source: Schema, definitions: dict[str, Schema]) -> Schema:
    node = dict(source)
    if "anyOf" in node:
        (only,) = (option for option in node.pop("anyOf") if option != {"type": "null"})
        node = only | node
    if "$ref" in node:
        node = definitions[node.pop("$ref").rpartition("/")[2]] | node

    node.pop("title", None)
    if not isinstance(node.get("default"), str | int | float):
        node.pop("default", None)
    if "description" in node:
        node["description"] = " ".join(node["description"].split())
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if "exclusiveMinimum" in node:
        node |= {"minimum": node["exclusiveMinimum"], "exclusiveMinimum": True}
    for bound in ("minimum", "maximum"):
        if abs(node.get(bound, 0)) > _LARGEST_EXACT:
            del node[bound]

    if isinstance(values := node.pop("additionalProperties", None), dict):
        node["additionalProperties"] = _convert(values, definitions)
    if "items" in node:
        node["items"] = _convert(node["items"], definitions)
    if "properties" in node:
        node["properties"] = {name: _convert(child, definitions) for name, child in node["properties"].items()}
    return node
