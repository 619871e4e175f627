"""The columns that a JSON Schema's answers fill: one for each field, with a dotted name if it is nested."""

import contextlib
import datetime
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import islice

import msgspec
from msgspec import Raw

from textgen_cli.batch.values import NULL, Value, as_python, from_json, from_python
from textgen_cli.console import UserError
from textgen_runtime.constraints.schema import strict_json
from textgen_runtime.constraints.schema.document import REFERENCES, Document, Node
from textgen_runtime.constraints.schema.shape import type_of
from textgen_runtime.constraints.schema.validator import compile_schema

_MAX_FIELDS = 2000
_BRANCHES = ("allOf", "anyOf", "oneOf", "then", "else")

_members = msgspec.json.Decoder(dict[str, Raw]).decode


class Kind(Enum):
    ANY = auto()
    TEXT = auto()
    INTEGER = auto()
    NUMBER = auto()
    BOOLEAN = auto()
    DATE = auto()


_KINDS = {
    frozenset({"string"}): Kind.TEXT,
    frozenset({"integer"}): Kind.INTEGER,
    frozenset({"number"}): Kind.NUMBER,
    frozenset({"integer", "number"}): Kind.NUMBER,
    frozenset({"boolean"}): Kind.BOOLEAN,
}


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    kind: Kind = Kind.ANY
    listed: bool = False
    """Each value is a list, of items of that kind."""


@dataclass(frozen=True, slots=True)
class Field:
    column: Column
    path: tuple[str, ...]
    """The keys that lead to it from the top of the answer."""


def fields_of(schema: str) -> list[Field]:
    document, _ = compile_schema(strict_json.load(schema))
    fields = list(islice(_fields(document, [document.root], (), frozenset()), _MAX_FIELDS + 1))
    if len(fields) > _MAX_FIELDS:
        raise UserError(f"--schema would make more than {_MAX_FIELDS:,} columns: ask for fewer fields")
    return fields


def values_in(answer: str, fields: list[Field]) -> list[Value]:
    """Returns each field's value, or null where the answer has none."""
    objects: dict[tuple[str, ...], dict[str, Raw]] = {}

    def at(path: tuple[str, ...]) -> Raw:
        if not path:
            return msgspec.json.decode(answer, type=Raw)
        if path[:-1] not in objects:
            parent = at(path[:-1])
            objects[path[:-1]] = _members(parent) if bytes(parent)[:1] == b"{" else {}
        return objects[path[:-1]].get(path[-1], NULL)

    try:
        return [_typed(from_json(at(field.path)), field.column) for field in fields]
    except msgspec.DecodeError:
        return [NULL] * len(fields)


def _typed(value: Value, column: Column) -> Value:
    if column.kind is Kind.DATE and isinstance(value, str):
        with contextlib.suppress(ValueError):  # The year 0000 is a date to JSON Schema, and not to Python.
            return from_python(datetime.date.fromisoformat(value))
    if column.kind is Kind.INTEGER and isinstance(number := as_python(value), float) and abs(number) < 2**53:
        return from_python(int(number))  # 5.0 is an integer to JSON Schema.
    return value


def _fields(document: Document, schemas: list[Node], path: tuple[str, ...], above: frozenset[Node]) -> Iterator[Field]:
    """An object that holds itself, or that may be something else, is one column of JSON."""
    nodes = _applied(document, schemas)
    holders = frozenset(node for node in nodes if node.keywords.get("properties"))
    if not holders or holders <= above or _types(nodes) - {"object"}:
        yield Field(_column(document, nodes, ".".join(path) if path else "answer"), path)
        return
    properties: dict[str, list[Node]] = {}
    for node in nodes:
        for key, schema in node.keywords.get("properties", {}).items():
            if schema is not False:
                properties.setdefault(key, []).append(document.child(node, schema))
    for key, children in properties.items():
        yield from _fields(document, children, (*path, key), above | holders)


def _column(document: Document, nodes: list[Node], name: str) -> Column:
    types = _types(nodes)
    if types == {"array"} and not any("prefixItems" in node.keywords for node in nodes):
        items = _applied(document, [document.child(node, node.keywords.get("items")) for node in nodes])
        kind = _KINDS.get(_types(items), Kind.ANY)
        return Column(name, kind, listed=kind is not Kind.ANY)
    texts = [node for node in nodes if "string" in _types([node])]
    if types == {"string"} and all(node.keywords.get("format") == "date" for node in texts):
        return Column(name, Kind.DATE)
    return Column(name, _KINDS.get(types, Kind.ANY))


def _applied(document: Document, schemas: list[Node]) -> list[Node]:
    """Returns these schemas, and all that their references and branches may apply to the same value."""
    nodes = list(dict.fromkeys(schemas))
    seen = set(nodes)
    for node in nodes:
        found = [document.resolve(node, node.keywords[key]) for key in REFERENCES if key in node.keywords]
        for branches in (node.keywords[key] for key in _BRANCHES if key in node.keywords):
            found += [document.child(node, each) for each in (branches if isinstance(branches, list) else [branches])]
        for other in found:
            if other and other not in seen:
                seen.add(other)
                nodes.append(other)
    return nodes


def _types(nodes: list[Node]) -> frozenset[str]:
    """Returns every type that one of the schemas names or lists a value of. Any column can be null."""
    types: set[str] = set()
    for keywords in (node.keywords for node in nodes):
        named = keywords.get("type", ["object"] if "properties" in keywords else [])
        listed = [keywords["const"]] if "const" in keywords else keywords.get("enum", [])
        types.update([named] if isinstance(named, str) else named)
        types.update(type_of(value).replace("fraction", "number") for value in listed)
    return frozenset(types - {"null"})
