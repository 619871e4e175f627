"""A schema as a model is shown it: its own text, without what only a validator needs, and within a size."""

import json
from collections.abc import Iterator
from typing import Any

from textgen_runtime.constraints.schema import strict_json
from textgen_runtime.constraints.schema.document import Document, Draft
from textgen_runtime.constraints.types import MAX_DESCRIPTION, Description

_FOR_VALIDATORS = ("$schema", "$id", "id", "$comment")
_BRIEF = 120  # characters of each description, in a schema that is too long with all of them


def describe(text: str) -> Description | None:
    """None if even the schema's bare structure is too long. The text is one that has compiled."""
    schema = strict_json.load(text)
    parts = [node.source for node in Document(schema, Draft.V2020).nodes]
    for shorten in (_drop_bookkeeping, _clip_annotations, _drop_annotations):
        for part in parts:
            shorten(part)
        if len(shown := json.dumps(schema, ensure_ascii=False, default=float)) <= MAX_DESCRIPTION:
            terms = tuple(dict.fromkeys(term for part in parts for term in _terms(part)))
            return Description(shown, terms or (("JSON",) if schema == {"type": "object"} else (shown,)))
    return None


def _drop_bookkeeping(part: dict[str, Any]) -> None:
    _drop(part, *_FOR_VALIDATORS)
    if part.get("additionalProperties") is False:
        del part["additionalProperties"]


def _clip_annotations(part: dict[str, Any]) -> None:
    _drop(part, "examples", "default", "title")
    if isinstance(description := part.get("description"), str):
        part["description"] = description[:_BRIEF]


def _drop_annotations(part: dict[str, Any]) -> None:
    _drop(part, "description")


def _drop(part: dict[str, Any], *keywords: str) -> None:
    for keyword in keywords:
        part.pop(keyword, None)


def _terms(part: dict[str, Any]) -> Iterator[str]:
    for listed in (part.get("properties"), part.get("enum"), [part.get("description")]):
        if isinstance(listed, dict | list):
            yield from (each for each in listed if isinstance(each, str))
