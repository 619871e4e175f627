"""The constraint that the flags give, read and checked before a model is started for it."""

import json
import os
from pathlib import Path

import webencodings

from textgen_cli.console import UserError
from textgen_runtime.constraints.parse import parse
from textgen_runtime.constraints.schema import strict_json
from textgen_runtime.constraints.types import Constraint, ConstraintError, Kind

_KEYWORDS = {
    *("type", "enum", "const", "pattern", "$ref", "allOf", "anyOf", "oneOf", "if", "not"),
    *("properties", "required", "additionalProperties", "patternProperties", "items", "prefixItems"),
}


def from_flags(schema: str | None, choices: list[str], regex: str | None, grammar: str | None) -> Constraint | None:
    """A schema or a grammar is a file's name, or the text itself."""
    given = {Kind.SCHEMA: schema, Kind.CHOICE: _listed(choices), Kind.REGEX: regex, Kind.GRAMMAR: grammar}
    found = [(kind, text) for kind, text in given.items() if text is not None]
    if not found:
        return None
    if len(found) > 1:
        raise UserError(f"{' and '.join(f'--{kind}' for kind, _ in found)} are different constraints: give one")
    kind, text = found[0]
    if _names_a_file(text, kind):
        text = _read(text, kind)
    constraint = Constraint(kind, text)
    try:
        parse(constraint)
    except ConstraintError as error:
        raise UserError(f"--{kind}: {error}") from None
    if kind is Kind.SCHEMA:
        _require_a_schema(text)
    return constraint


def _listed(choices: list[str]) -> str | None:
    distinct = list(dict.fromkeys(choices))
    if len(distinct) == 1:
        raise UserError(f"--choice has only {distinct[0]!r}: give it once for each, as in --choice yes --choice no")
    return json.dumps(distinct, ensure_ascii=False) if distinct else None


def _names_a_file(text: str, kind: Kind) -> bool:
    if kind is Kind.GRAMMAR:
        return ":" not in text or os.path.exists(text)  # noqa: PTH110 (Path.exists raises on a long text)
    return kind is Kind.SCHEMA and not text.lstrip().startswith("{")


def _read(name: str, kind: Kind) -> str:
    try:
        text, _ = webencodings.decode(Path(name).read_bytes(), "utf-8", errors="strict")
    except OSError as error:
        raise UserError(f"--{kind}: cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"--{kind}: {name} is not UTF-8 text: save it as UTF-8") from None
    return text.replace("\r\n", "\n")


def _require_a_schema(text: str) -> None:
    """A sample answer, or OpenAI's wrapper around a schema, is itself a valid schema: one that allows anything."""
    schema = strict_json.load(text)
    keys = set(schema) if isinstance(schema, dict) else set()
    if not keys & _KEYWORDS:
        if wrappers := keys & {"schema", "json_schema", "parameters"}:
            raise UserError(f"--schema takes the schema itself: give what is under the key {min(wrappers)}")
        example = '{"type": "object", "properties": {"rating": {"type": "integer"}}, "required": ["rating"]}'
        raise UserError(f"--schema has no type or properties, so it would allow any answer: write it like {example}")
