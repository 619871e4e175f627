"""The exact check: jsonschema-rs, offline, in the schema's own draft, with formats asserted."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any
from urllib.parse import quote

import jsonschema_rs
from jsonschema_rs import ValidationError, ValidationErrorKind, Validator

from textgen_runtime.constraints.schema.document import DRAFT_OF, SINCE, Document, Draft
from textgen_runtime.constraints.schema.strict_json import Json
from textgen_runtime.constraints.types import ConstraintError

_VALIDATORS = {
    Draft.V4: jsonschema_rs.Draft4Validator,
    Draft.V6: jsonschema_rs.Draft6Validator,
    Draft.V7: jsonschema_rs.Draft7Validator,
    Draft.V2019: jsonschema_rs.Draft201909Validator,
    Draft.V2020: jsonschema_rs.Draft202012Validator,
}
_NO_DRAFT_IN_PARTICULAR = re.compile(r"https?://json-schema\.org/schema#?")

# What JavaScript (without its u flag) or Python reads one way only, and jsonschema-rs refuses.
_PATTERN_PIECE = re.compile(r"\\[pPu]\{[^}]*\}|\\.|\[(?:\\.|[^]\\])*\]|\{\d+(?:,\d*)?\}|\{(?!,\d)", re.DOTALL)
_RESPELLED = {"{": r"\{", r"\Z": "$", "[^]": r"[\s\S]"}
_CLASS_PIECE = re.compile(r"(\\[dDsSwW])-|-(?=\\[dDsSwW])|\\.", re.DOTALL)


def compile_schema(schema: Json) -> tuple[Document, Validator]:
    if not isinstance(schema, dict | bool):
        raise ConstraintError(f'a schema is a JSON object such as {{"type": "object"}}, not {_clip(str(schema), 60)!r}')
    declared = _declared_draft(schema)
    try:
        return _compile(schema, declared or Draft.V2020)
    except ValidationError as error:
        if declared is None:
            # Many schemas that name no draft use an older one's spelling: a list under `items`, `id` for `$id`.
            nodes = Document(schema, Draft.V2020).nodes
            oldest = max(SINCE.get(keyword, Draft.V4) for node in nodes for keyword in ("", *node.source))
            for draft in (Draft.V2019, Draft.V7, Draft.V4):
                if draft >= oldest:
                    with suppress(ValidationError):
                        return _compile(schema, draft)
        raise ConstraintError(_refusal(error)) from None


def describe_violation(validator: Validator, value: Json) -> str | None:
    """What is wrong with a value, if anything."""
    if validator.is_valid(value):
        return None
    return "; ".join(_describe(error) for error in islice(causes(validator, value), 3)) or "it is not valid"


def causes(validator: Validator, value: Json) -> Iterator[ValidationError]:
    """The errors; for a failed `anyOf` or `oneOf`, those of the branch that came nearest."""
    for error in validator.iter_errors(value):
        yield from _nearest(error)


@lru_cache(maxsize=256)
def string_validator(keyword: str, value: str) -> Validator:
    """For one `pattern` or `format`, so that lowering reads it just as the check does."""
    return _VALIDATORS[Draft.V2020]({keyword: value}, validate_formats=True, offline=True)


def _declared_draft(schema: Json) -> Draft | None:
    if not isinstance(schema, dict) or "$schema" not in schema:
        return None
    name = str(schema["$schema"])
    if _NO_DRAFT_IN_PARTICULAR.fullmatch(name):
        del schema["$schema"]
    elif name not in DRAFT_OF:
        raise ConstraintError(
            f"$schema is {_clip(name)!r}, which is not draft 4, 6, 7, 2019-09 or 2020-12: name one of these, or leave "
            "$schema out"
        )
    return DRAFT_OF.get(name)


def _compile(schema: dict[str, Json] | bool, draft: Draft) -> tuple[Document, Validator]:
    for node in Document(schema, draft).nodes:
        _respell(node.source)
    document = Document(schema, draft)
    document.refuse_loops()
    # Generators write `"format": "uuid"` under draft 7, which predates it, and mean it.
    newer = set(jsonschema_rs.known_formats(Draft.V2020)) - set(jsonschema_rs.known_formats(draft))
    formats = {name: string_validator("format", name).is_valid for name in newer}
    return document, _VALIDATORS[draft](schema, formats=formats, validate_formats=True, offline=True)


def _respell(schema: dict[str, Any]) -> None:
    """Write strictly what generators and people write loosely, where the meaning is not in doubt."""
    if isinstance(reference := schema.get("$ref"), str):  # #/definitions/Page<Item>
        address, mark, fragment = reference.partition("#")
        schema["$ref"] = address + mark + quote(fragment, safe="/?:@!$&'()*+,;=%")
    if isinstance(pattern := schema.get("pattern"), str):
        schema["pattern"] = _strict_pattern(pattern)
    if isinstance(patterns := schema.get("patternProperties"), dict):
        respelled = {_strict_pattern(pattern): each for pattern, each in patterns.items()}
        if len(respelled) == len(patterns):
            schema["patternProperties"] = respelled


def _strict_pattern(pattern: str) -> str:
    def hyphen(piece: re.Match[str]) -> str:  # [\w-.]
        return (piece[1] or "") + r"\-" if piece[1] or piece[0] == "-" else piece[0]

    def respell(piece: re.Match[str]) -> str:
        return _RESPELLED.get(piece[0]) or (_CLASS_PIECE.sub(hyphen, piece[0]) if piece[0][0] == "[" else piece[0])

    # To Rust these two are the edges of a word.
    pattern = re.sub(r"\\([<>])|\\.", lambda escape: escape[1] or escape[0], pattern)
    try:
        string_validator("pattern", pattern)
    except ValidationError:
        return _PATTERN_PIECE.sub(respell, pattern)
    return pattern


def _refusal(error: ValidationError) -> str:
    if isinstance(error.kind, ValidationErrorKind.Referencing):
        if remote := re.match(r"Resource '(.*?)' is not present", error.message):
            return f"the schema refers to {_clip(remote[1])!r}, and nothing is fetched: put that schema under $defs"
        return f"a reference in the schema does not resolve: {_clip(error.message)}"
    return f"the schema is not valid JSON Schema: {_describe(next(_nearest(error)))}"


def _nearest(error: ValidationError) -> Iterator[ValidationError]:
    def distance(branch: list[ValidationError]) -> tuple[bool, int, int]:
        wrong_type = any(each.kind.name == "type" and each.instance_path == error.instance_path for each in branch)
        return wrong_type, sum(each.kind.name in ("const", "enum") for each in branch), len(branch)

    if isinstance(error.kind, ValidationErrorKind.AnyOf | ValidationErrorKind.OneOfNotValid):
        branch = min(error.kind.context, key=distance, default=None)
        if branch and not distance(branch)[0]:
            for each in branch:
                yield from _nearest(each)
            return
    yield error


def _describe(error: ValidationError) -> str:
    steps = [str(step).replace("~", "~0").replace("/", "~1") for step in error.instance_path]
    message = _clip(error.message)
    if isinstance(error.kind, ValidationErrorKind.Enum):  # the library names two; a retry is better off with all
        options = json.dumps(error.kind.options, ensure_ascii=False, default=float)
        message = f"{_clip(error.message.rpartition(' is not one of ')[0], 60)} is not one of {_clip(options)}"
    return f"at /{_clip('/'.join(steps))}: {message}" if steps else message


def _clip(text: str, most: int = 160) -> str:
    """Keeps both ends: a message starts with the value, which can be long, and ends with the reason."""
    return text if len(text) <= most else f"{text[: most // 3]} ... {text[-2 * most // 3 :]}"
