"""Every spelling of a constraint, read into one value. Each engine knows only some, and ignores the rest."""

from collections.abc import Iterator
from operator import attrgetter

import msgspec
from msgspec import Raw, Struct

from textgen_runtime.constraints.types import Constraint, Kind
from textgen_runtime.http.errors import ApiError, quoted
from textgen_runtime.server.routes.body import NULL, OPTIONAL, read

Spelled = tuple[str, Constraint]

_ANY_OBJECT = Constraint(Kind.SCHEMA, '{"type":"object"}')
_STRUCTURED = {"choice": Kind.CHOICE, "regex": Kind.REGEX, "json": Kind.SCHEMA, "grammar": Kind.GRAMMAR}
_TOP_LEVEL = {
    "guided_choice": Kind.CHOICE,
    "guided_regex": Kind.REGEX,
    "guided_json": Kind.SCHEMA,
    "guided_grammar": Kind.GRAMMAR,
    "regex": Kind.REGEX,
    "json_schema": Kind.SCHEMA,
    "ebnf": Kind.GRAMMAR,
}
_top_level_of = attrgetter(*_TOP_LEVEL)


class NamedSchema(Struct):
    description: str | None = None
    schema: Raw = OPTIONAL


class ResponseFormat(Struct, forbid_unknown_fields=True):
    """An unknown field here may be a constraint, as TGI's `value` is."""

    type: str
    name: str | None = None
    description: str | None = None
    strict: bool | None = None
    json_schema: NamedSchema | None = None
    schema: Raw = OPTIONAL  # where the Responses API, and llama.cpp's clients, put it

    @property
    def purpose(self) -> str:
        return (self.json_schema and self.json_schema.description) or self.description or ""


class ConstraintFields(Struct, kw_only=True):
    response_format: ResponseFormat | None = None
    structured_outputs: dict[str, Raw] | None = None
    guided_choice: Raw = OPTIONAL
    guided_regex: Raw = OPTIONAL
    guided_json: Raw = OPTIONAL
    guided_grammar: Raw = OPTIONAL
    regex: Raw = OPTIONAL
    json_schema: Raw = OPTIONAL
    ebnf: Raw = OPTIONAL

    def spelled(self) -> Iterator[Spelled]:
        if self.response_format is not None:
            yield from in_format(self.response_format, "response_format")
        if self.structured_outputs is not None:
            yield from _in_structured_outputs(self.structured_outputs)
        if (values := _top_level_of(self)).count(NULL) < len(values):
            for (field, kind), value in zip(_TOP_LEVEL.items(), values, strict=True):
                if value != NULL:
                    yield field, _constraint(kind, value, field)


def only(spelled: list[Spelled]) -> Spelled | None:
    """Clients that aim at several engines send one constraint in several spellings."""
    for field, constraint in spelled[1:]:
        if not _same(spelled[0], (field, constraint)):
            message = f"{spelled[0][0]} and {field} are two different constraints: send one"
            raise ApiError("invalid_constraint", message, field)
    return spelled[0] if spelled else None


def in_format(form: ResponseFormat | None, field: str) -> Iterator[Spelled]:
    if form is None:
        return
    if form.type not in ("text", "json_object", "json_schema"):
        message = f"{field}.type is {quoted(form.type)}: use text, json_object or json_schema"
        raise ApiError("unsupported_parameter", message, f"{field}.type")
    schemas = [each for each in (form.json_schema.schema if form.json_schema else NULL, form.schema) if each != NULL]
    if (form.type == "json_schema" or form.json_schema) and not schemas:
        path = f"{field}.json_schema.schema" if form.json_schema else f"{field}.schema"
        raise ApiError("invalid_constraint", f"{field} has no schema: put it in {path}", field)
    if form.type == "text" and schemas:
        raise ApiError("invalid_constraint", f"{field} has a schema, so its type must be json_schema", field)
    for schema in schemas:
        yield field, _constraint(Kind.SCHEMA, schema, field)
    if form.type == "json_object" and not schemas:
        yield field, _ANY_OBJECT


def _in_structured_outputs(fields: dict[str, Raw]) -> list[Spelled]:
    found = []
    for name, value in fields.items():
        field = f"structured_outputs.{name[:80]}"
        if name in _STRUCTURED and value != NULL:
            found.append((field, _constraint(_STRUCTURED[name], value, field)))
        elif name == "json_object" and bytes(value) == b"true":
            found.append((field, _ANY_OBJECT))
        elif bytes(value) not in (b"null", b"false"):
            message = f"{field} is not supported: use choice, regex, json, grammar or json_object: true"
            raise ApiError("unsupported_parameter", message, field)
    if not found:
        raise ApiError("invalid_constraint", "structured_outputs holds no constraint", "structured_outputs")
    return found


def _constraint(kind: Kind, value: Raw, field: str) -> Constraint:
    """A schema stays the caller's own text, which keeps its key order and the digits of its numbers."""
    text = bytes(value).decode()
    try:
        if kind is Kind.CHOICE:
            read(value, list[str], field)
        elif kind is not Kind.SCHEMA or text.startswith('"'):
            text = read(value, str, field)
        elif field == "json_schema" and text.startswith("{") and _is_wrapper(read(value, dict[str, Raw], field)):
            raise ApiError("invalid_constraint", f"{field} takes the schema itself: send what is under its key schema")
    except ApiError as error:
        raise ApiError("invalid_constraint", error.message, field) from None
    return Constraint(kind, text)


def _is_wrapper(fields: dict[str, Raw]) -> bool:
    """`response_format` has one under the same name. Read as a schema, it would allow anything."""
    return "schema" in fields and fields.keys() <= {"name", "description", "schema", "strict"}


def _same(first: Spelled, second: Spelled) -> bool:
    (_, one), (_, other) = first, second
    if one == other or one.kind is not other.kind or one.kind in (Kind.REGEX, Kind.GRAMMAR):
        return one == other
    # Encoded again rather than compared, because to Python true is 1.
    texts = (msgspec.json.encode(read(each.text, object, field), order="sorted") for field, each in (first, second))
    return len(set(texts)) == 1
