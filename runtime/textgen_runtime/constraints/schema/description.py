"""A schema as a model is shown it: an outline with a line for each field, within a size.

A model that is shown the schema's own text copies its keywords into the answer, and pays for twice the tokens. The
outline leaves out the logic (`not`, the conditions of `if`, dependencies), which the mask and the check see to.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from textgen_runtime.constraints.schema.document import NEVER, REFERENCES, Document, Node
from textgen_runtime.constraints.types import MAX_DESCRIPTION, Description

_BOUNDS = (
    *("format", "pattern", "minLength", "maxLength", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
)
_TYPE_OF_KEYWORD = {"properties": "object", "items": "array", "prefixItems": "array"}


@dataclass(frozen=True, slots=True)
class _Detail:
    prose: int
    """Characters of each description."""
    examples: bool = False
    values: int = MAX_DESCRIPTION
    """The longest `enum` that is written out."""
    depth: int = 12


_FROM_MOST_TO_LEAST = (
    _Detail(MAX_DESCRIPTION, examples=True),
    _Detail(120),
    _Detail(0),
    _Detail(0, values=20),
    _Detail(0, values=20, depth=2),
    _Detail(0, values=20, depth=1),
)


class _TooLong(Exception):
    pass


def describe(document: Document) -> Description | None:
    """None if even the names of the outermost fields are too long."""
    for detail in _FROM_MOST_TO_LEAST:
        outline = _Outline(document, detail)
        try:
            outline.add("", [document.root], 0)
        except _TooLong:
            continue
        text = "\n".join(outline.lines)
        terms = tuple(outline.terms) or (() if text == "object" else (_json(document.root.source),))
        return Description(text, terms, is_json=True)
    return None


class _Outline:
    def __init__(self, document: Document, detail: _Detail) -> None:
        self._document = document
        self._detail = detail
        self._room = MAX_DESCRIPTION
        self._shown_as: dict[Node, str] = {}
        self.lines: list[str] = []
        self.terms: dict[str, None] = {}

    def add(self, label: str, nodes: list[Node], depth: int, *, optional: bool = False) -> None:
        """Writes the line of the value that all of `nodes` apply to, and below it those of its parts."""
        parts = self._applied(nodes)
        kind, inner = self._kind(parts, depth)
        nested = list(self._nested(inner))
        if holder := next((part for part in reversed(inner) if "properties" in part.keywords), None):
            if holder in self._shown_as and sum("properties" in part.keywords for part in inner) == 1:
                kind, nested = f"{kind}, like {self._shown_as[holder]}", []
            elif depth < self._detail.depth and not label.startswith("option "):
                self._shown_as[holder] = label or "the whole"
        head = f"{'  ' * (depth - 1)}- {label} ({'optional ' if optional else ''}{kind})" if depth else kind
        self._write(": ".join(filter(None, [head, self._prose(parts) or self._prose(inner)])))
        if depth < self._detail.depth:
            for name, schemas, is_optional in nested:
                self.add(name, schemas, depth + 1, optional=is_optional)

    def _write(self, line: str) -> None:
        self._room -= len(line) + 1
        if self._room < 0:
            raise _TooLong
        self.lines.append(line)

    def _applied(self, nodes: list[Node]) -> list[Node]:
        """The nodes, with all that they apply to the same value. A choice of one thing or null is that thing."""
        parts, seen = list(nodes), set(nodes)
        for node in parts:
            references = [node.keywords[key] for key in REFERENCES if isinstance(node.keywords.get(key), str)]
            options = [option for option in self._options(node) if not _is_null(option)]
            found = [
                *filter(None, (self._document.resolve(node, each) for each in references)),
                *self._listed(node, "allOf"),
                *(options if len(options) == 1 else ()),
            ]
            parts += [each for each in dict.fromkeys(found) if each not in seen]
            seen.update(found)
        return parts

    def _kind(self, parts: list[Node], depth: int) -> tuple[str, list[Node]]:
        """The value in a few words, and the parts whose fields go below it: its items', if it is an array."""
        keywords = {key: value for part in reversed(parts) for key, value in part.keywords.items()}
        values = [keywords["const"]] if "const" in keywords else keywords.get("enum")
        if values is not None and len(values) <= self._detail.values:
            self.terms.update(dict.fromkeys(value for value in values if isinstance(value, str)))
            kinds = [_json(value) for value in values]
        else:
            implied = [kind for keyword, kind in _TYPE_OF_KEYWORD.items() if keyword in keywords]
            kinds = _as_list(keywords.get("type", implied[:1]))
        if "null" not in kinds and any(_is_null(option) for part in parts for option in self._options(part)):
            kinds = [*(kinds or ["one option"]), "null"]
        shown = (*_BOUNDS, *(("default", "examples") if self._detail.examples else ()))
        bounds = [f"{key} {_json(keywords[key])}" for key in shown if keywords.get(key) not in (None, [], {}, "")]
        kind = ", ".join([" or ".join(kinds) or ("one option" if any(self._nested(parts)) else "any"), *bounds])

        items = [self._document.child(part, part.keywords["items"]) for part in parts if _has_one_kind_of_item(part)]
        if items and depth < self._detail.depth:
            of_items, inner = self._kind(self._applied(items), depth + 1)
            return f"{kind}; each item {of_items}", inner
        return kind, parts

    def _nested(self, parts: list[Node]) -> Iterator[tuple[str, list[Node], bool]]:
        """The label and the schemas of each line below a value, and whether it may be left out."""
        required = dict.fromkeys(name for part in parts for name in part.keywords.get("required", []))
        fields = self._fields(parts)
        for name in dict.fromkeys([*fields, *required]):
            yield self._label(name), fields.get(name, []), name not in required
        for part in parts:
            for case in (*self._listed(part, "then"), *self._listed(part, "else")):
                for name, schemas in self._fields(self._applied([case])).items():
                    yield f"{self._label(name)}, in some cases", schemas, False
            for pattern, schema in part.keywords.get("patternProperties", {}).items():
                yield f"any key that matches {_json(pattern)}", [self._document.child(part, schema)], False
            if isinstance(others := part.keywords.get("additionalProperties"), dict) and others:
                yield "any other key" if fields else "any key", [self._document.child(part, others)], False
            for keyword in ("prefixItems", "items"):
                if isinstance(part.keywords.get(keyword), list):
                    yield from ((f"item {at}", [item], False) for at, item in enumerate(self._listed(part, keyword), 1))
            if len(options := [each for each in self._options(part) if not _is_null(each)]) > 1:
                for at, option in enumerate(options, 1):
                    if option.keywords.keys() - {"required"}:
                        yield f"option {at}", [option], False

    def _fields(self, parts: list[Node]) -> dict[str, list[Node]]:
        fields: dict[str, list[Node]] = {}
        for part in parts:
            for name, schema in part.keywords.get("properties", {}).items():
                fields.setdefault(name, []).append(self._document.child(part, schema))
        return {name: schemas for name, schemas in fields.items() if NEVER not in schemas}

    def _label(self, name: str) -> str:
        self.terms[name] = None
        return name if name.isidentifier() else _json(name)

    def _prose(self, parts: list[Node]) -> str:
        found = (part.source.get("description") for part in parts)
        text = next((each for each in found if isinstance(each, str)), "")[: self._detail.prose]
        if text:
            self.terms[text] = None
        return " ".join(text.split())

    def _options(self, node: Node) -> list[Node]:
        return self._listed(node, "anyOf") or self._listed(node, "oneOf")

    def _listed(self, node: Node, keyword: str) -> list[Node]:
        return [self._document.child(node, each) for each in _as_list(node.keywords.get(keyword, []))]


def _has_one_kind_of_item(node: Node) -> bool:
    return isinstance(node.keywords.get("items"), dict) and "prefixItems" not in node.keywords


def _is_null(node: Node) -> bool:
    return node.keywords.get("type") in ("null", ["null"])


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=float)
