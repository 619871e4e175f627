"""A schema as a graph: which draft each part is read in, and where its references lead.

jsonschema-rs resolves references for the check. Lowering resolves them here, because it needs what that library's
resolver does not keep: the order of keys, and the identity of each subschema, by which recursion is seen.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

from textgen_runtime.constraints.schema.strict_json import Json
from textgen_runtime.constraints.types import ConstraintError


class Draft(IntEnum):
    V4 = 4
    V6 = 6
    V7 = 7
    V2019 = 19
    V2020 = 20


_DRAFTS = {
    "draft-04": Draft.V4,
    "draft-06": Draft.V6,
    "draft-07": Draft.V7,
    "draft/2019-09": Draft.V2019,
    "draft/2020-12": Draft.V2020,
}
DRAFT_OF = {
    f"{scheme}://json-schema.org/{name}/schema{end}": draft
    for name, draft in _DRAFTS.items()
    for scheme in ("http", "https")
    for end in ("", "#")
}

# Keywords that earlier drafts ignore.
SINCE = {
    **dict.fromkeys(("const", "contains", "propertyNames"), Draft.V6),
    **dict.fromkeys(("if", "then", "else"), Draft.V7),
    **dict.fromkeys(("dependentRequired", "dependentSchemas", "minContains", "maxContains"), Draft.V2019),
    **dict.fromkeys(("unevaluatedItems", "unevaluatedProperties", "$recursiveRef"), Draft.V2019),
    **dict.fromkeys(("prefixItems", "$dynamicRef"), Draft.V2020),
}
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")

_ON_THE_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependencies", "dependentSchemas")
_ON_ITS_PARTS = (
    *("properties", "patternProperties", "additionalProperties", "propertyNames", "unevaluatedProperties"),
    *("items", "prefixItems", "additionalItems", "contains", "unevaluatedItems"),
)
_DEFINITIONS = ("$defs", "definitions")
_BY_NAME = {"properties", "patternProperties", "dependencies", "dependentSchemas", *_DEFINITIONS}


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """One subschema. Its values have their meta-schema's types once the validator has compiled."""

    source: dict[str, Any]
    keywords: dict[str, Any]  # those of `source` that count in its draft
    draft: Draft
    base: str


ALWAYS = Node({}, {}, Draft.V2020, "")
NEVER = Node({}, {"enum": []}, Draft.V2020, "")


class Document:
    def __init__(self, schema: Json, draft: Draft) -> None:
        self._nodes: dict[int, Node] = {}
        self._named: dict[tuple[str, str], Node] = {}  # by base and anchor; a whole resource has the anchor ""
        self.root = self.child(Node({}, {}, draft, "https://schema.invalid/"), schema)
        self._named.setdefault((self.root.base, ""), self.root)
        self.nodes = [self.root]
        for node in self.nodes:  # first every name, which a reference anywhere may use
            self.nodes += self._children(node, node.source, (*_ON_THE_VALUE, *_ON_ITS_PARTS, *_DEFINITIONS))
        self.nodes = list(dict.fromkeys(self.nodes + self.in_use()))  # a pointer may lead under an unknown keyword

    def child(self, parent: Node, schema: Json) -> Node:
        if not isinstance(schema, dict):
            return NEVER if schema is False else ALWAYS
        if id(schema) not in self._nodes:
            self._nodes[id(schema)] = self._read(parent, schema)
        return self._nodes[id(schema)]

    def resolve(self, node: Node, reference: str) -> Node | None:
        """None for a target outside the document. Of those, the validator accepts only the drafts' meta-schemas."""
        base, fragment = _locate(node.base, reference)
        if not fragment.startswith("/"):
            return self._named.get((base, fragment))
        found = self._named.get((base, ""))
        if found is None:
            return None
        value: Json = found.source
        for step in fragment.split("/")[1:]:
            key = key_of(step)
            if isinstance(value, dict) and key in value:
                value = value[key]
            elif isinstance(value, list) and key.isdecimal() and len(key) < 10 and int(key) < len(value):
                value = value[int(key)]
            else:
                return None
            found = self._nodes.get(id(value), found)
        return self.child(found, value)

    def refuse_loops(self) -> None:
        """A subschema that applies itself to the very value that it is judging has no defined meaning."""
        try:
            TopologicalSorter({node: self._applied(node, _ON_THE_VALUE) for node in self.in_use()}).prepare()
        except CycleError as error:
            reference = next(node.keywords[key] for node in error.args[1] for key in REFERENCES if key in node.keywords)
            raise ConstraintError(
                f"the schema recurses with no base case: the reference {reference!r} leads back to itself without "
                "passing through a property or an item"
            ) from None

    def in_use(self) -> list[Node]:
        """The subschemas that the root leads to."""
        used, seen = [self.root], {self.root}
        for node in used:
            for other in self._applied(node, (*_ON_THE_VALUE, *_ON_ITS_PARTS)):
                if other not in seen:
                    seen.add(other)
                    used.append(other)
        return used

    def _applied(self, node: Node, keywords: tuple[str, ...]) -> list[Node]:
        references = [node.keywords.get(key) for key in REFERENCES]
        targets = [self.resolve(node, each) for each in references if isinstance(each, str)]
        return [*filter(None, targets), *self._children(node, node.keywords, keywords)]

    def _children(self, node: Node, values: dict[str, Json], keywords: tuple[str, ...]) -> Iterator[Node]:
        for keyword, value in values.items():
            if keyword in keywords:
                if keyword in _BY_NAME and isinstance(value, dict):
                    value = list(value.values())
                for each in value if isinstance(value, list) else [value]:
                    if isinstance(each, dict):
                        yield self.child(node, each)

    def _read(self, parent: Node, schema: dict[str, Json]) -> Node:
        draft = DRAFT_OF.get(str(schema.get("$schema")), parent.draft)
        if draft <= Draft.V7 and "$ref" in schema:  # these drafts ignore whatever stands beside it
            return Node(schema, {"$ref": schema["$ref"]}, draft, parent.base)
        identifier = schema.get("id" if draft is Draft.V4 else "$id")
        base, anchor = _locate(parent.base, identifier) if isinstance(identifier, str) else (parent.base, "")
        node = Node(schema, {key: value for key, value in schema.items() if SINCE.get(key, 0) <= draft}, draft, base)
        if base != parent.base:
            self._named.setdefault((base, ""), node)
        for name in (anchor, schema.get("$anchor"), schema.get("$dynamicAnchor")):
            if name and isinstance(name, str):
                self._named.setdefault((base, name), node)
        return node


def step_to(key: str) -> str:
    """The key as a JSON pointer spells it."""
    return key.replace("~", "~0").replace("/", "~1")


def key_of(step: str) -> str:
    return step.replace("~1", "/").replace("~0", "~")


def _locate(base: str, reference: str) -> tuple[str, str]:
    if reference.startswith("#"):  # urljoin would drop a base such as urn:
        return base, unquote(reference[1:])
    try:
        address, fragment = urldefrag(urljoin(base, reference))
    except ValueError:
        raise ConstraintError(f"the schema's reference or identifier {reference[:200]!r} is not a URI") from None
    return address, unquote(fragment)
