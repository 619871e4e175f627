"""Rewrites the validator's copy of a schema, so that jsonschema-rs reads patterns and references as they are meant.

That library's `\\b` is the edge of a Unicode word, and JavaScript's of an ASCII one. Its backtracking engine can say
that only with lookarounds, which can make a linear pattern exponential. So a `pattern` with word edges goes to the
linear engine if it can, under a keyword of our own, since the library takes one choice of engine for a whole schema.
"""

import json
import re
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from typing import Any
from urllib.parse import quote, unquote

from jsonschema_rs import Draft202012Validator, RegexOptions, ValidationError, Validator

from textgen_runtime.constraints.schema.document import REFERENCES, Document, Node, key_of, step_to
from textgen_runtime.constraints.schema.patterns import strict

LINEAR = "textgen-linear-pattern"

_LOOKAROUND_EDGES = strict(r"(?:(?<=\w)(?!\w)|(?<!\w)(?=\w))"), strict(r"(?:(?<=\w)(?=\w)|(?<!\w)(?!\w))")
_LINEAR_EDGES = r"(?-u:\b)", r"(?-u:\B)"


class Originals:
    """What the caller wrote for each thing that was respelled, for messages."""

    def __init__(self) -> None:
        self._written = {LINEAR: "pattern"}

    def note(self, ours: str, theirs: str) -> str:
        if ours != theirs:
            self._written[ours] = theirs
            self._written[json.dumps(ours, ensure_ascii=False)] = json.dumps(theirs, ensure_ascii=False)
            self._written.setdefault(step_to(ours), step_to(theirs))
        return ours

    def restore(self, message: str) -> str:
        for ours in sorted((each for each in self._written if each in message), key=len, reverse=True):
            message = message.replace(ours, self._written[ours])
        return message


class LinearPattern:
    """The keyword LINEAR. The library takes any exception here for a mismatch, so this must have no limit to hit."""

    def __init__(self, parent_schema: dict[str, Any], value: str, schema_path: list[str | int]) -> None:
        self._validator = _linear(value)
        self._mismatch = f'does not match "{spelled(value)}"'

    def validate(self, instance: object) -> None:
        if self._validator and isinstance(instance, str) and not self._validator.is_valid(instance):
            raise ValueError(f"{json.dumps(instance, ensure_ascii=False)} {self._mismatch}")


def respell(document: Document, originals: Originals) -> None:
    schemas = set(document.nodes)
    for node in document.nodes:  # first, while the pointers still resolve
        for keyword in REFERENCES:
            if isinstance(reference := node.source.get(keyword), str):
                node.source[keyword] = originals.note(_reference(document, schemas, node, reference), reference)
    for schema in (node.source for node in document.nodes):
        schema.pop(LINEAR, None)
        if isinstance(pattern := schema.get("pattern"), str):
            schema["pattern"] = originals.note(spelled(pattern), pattern)
            if _linear(pattern):
                del schema["pattern"]
                schema[LINEAR] = pattern
        if isinstance(keys := schema.get("patternProperties"), dict):
            schema["patternProperties"] = {originals.note(spelled(key), key): each for key, each in keys.items()}


@lru_cache(maxsize=1024)
def spelled(pattern: str) -> str:
    """The pattern as the library is given it, and as its errors name it."""
    ours = strict(pattern, *_LOOKAROUND_EDGES)
    # A tag that matches no text keeps two spellings of one pattern apart, as keys and in messages.
    return pattern if ours == pattern else f"{ours}(?:{sha256(pattern.encode()).hexdigest()[:16]}){{0}}"


@lru_cache(maxsize=256)
def _linear(pattern: str) -> Validator | None:
    """None for a pattern that has no word edge, needs backtracking or is malformed."""
    if re.search(r"\\[bB]", pattern) and (ours := strict(pattern, *_LINEAR_EDGES)) != strict(pattern):
        with suppress(ValidationError):
            Draft202012Validator({"pattern": ours}, pattern_options=RegexOptions())  # so `a)(b` is not mended below
            # A plain search would also try an edge between the bytes of one character.
            return Draft202012Validator({"pattern": rf"^[\s\S]*?(?:{ours})"}, pattern_options=RegexOptions())
    return None


def _reference(document: Document, schemas: set[Node], node: Node, reference: str) -> str:
    """The reference, with the keys of `patternProperties` respelled, and quoted: people write #/$defs/Page<Item>."""
    address, mark, fragment = reference.partition("#")
    steps = unquote(fragment).split("/")
    ours = steps.copy()
    for at in range(2, len(steps)):
        if steps[at - 1] == "patternProperties":
            owner = document.resolve(node, f"{address}#{quote('/'.join(steps[: at - 1]))}")
            if owner in schemas:
                ours[at] = step_to(spelled(key_of(steps[at])))
    return address + mark + quote("/".join(ours), safe="/?:@!$&'()*+,;=")
