"""Rewrites OpenAPI's `nullable: true` as JSON Schema, before the check or the lowering reads a schema.

Null is allowed whatever else the subschema says, because that is what generators mean when they write `nullable` beside
an `enum` or a `$ref`.
"""

from typing import Any
from urllib.parse import quote, unquote

from textgen_runtime.constraints.schema.document import REFERENCES, Document, Draft, Node

# The keywords, beside `type`, that can refuse null.
_ON_ANY_VALUE = ("enum", "const", "allOf", "anyOf", "oneOf", "not", "if", "then", "else", *REFERENCES)
_IDLE_BESIDE_A_REFERENCE = ("$schema", "$defs", "definitions", "title", "description")


def allow_null(document: Document) -> None:
    """Changes the document's source in place, so the document is stale afterwards."""
    nullable = {node for node in document.nodes if node.source.get("nullable") is True}
    if not nullable:
        return
    moved = [
        (node, keyword, _after_the_move(document, nullable, node, reference))
        for node in document.nodes
        for keyword in REFERENCES
        if isinstance(reference := node.source.get(keyword), str)
    ]
    for node, keyword, reference in moved:
        node.source[keyword] = reference
    for node in nullable:
        _rewrite(node.source, node.draft)


def _rewrite(schema: dict[str, Any], draft: Draft) -> None:
    del schema["nullable"]
    if draft <= Draft.V7 and "$ref" in schema:  # what these drafts ignored there must not begin to count
        for keyword in schema.keys() - {"$ref", *_IDLE_BESIDE_A_REFERENCE}:
            del schema[keyword]
    types = [schema["type"]] if isinstance(schema.get("type"), str) else schema.get("type")
    if isinstance(types, list) and "null" not in types:
        schema["type"] = [*types, "null"]
    others = {keyword: schema.pop(keyword) for keyword in _ON_ANY_VALUE if keyword in schema}
    if others or types is None:  # with no type, decoding would narrow the value to what its keywords speak of
        schema["anyOf"] = [others, {"type": "null"}]


def _after_the_move(document: Document, nullable: set[Node], node: Node, reference: str) -> str:
    """The reference, for when the keywords that it may point through have moved under `anyOf`."""
    address, _, fragment = reference.partition("#")
    steps = unquote(fragment).split("/")
    ours = steps.copy()
    for at in range(1, len(steps)):
        if steps[at] in _ON_ANY_VALUE:
            owner = document.resolve(node, f"{address}#{quote('/'.join(steps[:at]))}")
            ours[at] = f"anyOf/0/{steps[at]}" if owner in nullable else steps[at]
    return reference if ours == steps else f"{address}#{quote('/'.join(ours))}"
