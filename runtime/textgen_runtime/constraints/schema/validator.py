"""The exact check: jsonschema-rs, offline, in the schema's own draft, with formats asserted."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

import jsonschema_rs
from jsonschema_rs import ValidationError, ValidationErrorKind, Validator

from textgen_runtime.constraints.schema.document import DRAFT_OF, SINCE, Document, Draft, step_to
from textgen_runtime.constraints.schema.nullable import allow_null
from textgen_runtime.constraints.schema.respelling import LINEAR, LinearPattern, Originals, respell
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


@dataclass(frozen=True, slots=True)
class Check:
    validator: Validator
    originals: Originals

    def violation(self, value: Json) -> str | None:
        """What is wrong with a value, if anything."""
        if self.validator.is_valid(value):
            return None
        errors = islice(causes(self.validator, value), 3)
        return "; ".join(_describe(error, self.originals) for error in errors) or "it is not valid"


def compile_schema(schema: Json) -> tuple[Document, Check]:
    if not isinstance(schema, dict | bool):
        raise ConstraintError(f'a schema is a JSON object such as {{"type": "object"}}, not {_clip(str(schema), 60)!r}')
    declared = _declared_draft(schema)
    allow_null(Document(schema, declared or Draft.V2020))
    originals = Originals()
    try:
        return _compile(schema, declared or Draft.V2020, originals)
    except ValidationError as error:
        if declared is None:
            # Many schemas that name no draft use an older one's spelling: a list under `items`, `id` for `$id`.
            nodes = Document(schema, Draft.V2020).nodes
            oldest = max(SINCE.get(keyword, Draft.V4) for node in nodes for keyword in ("", *node.source))
            for draft in (Draft.V2019, Draft.V7, Draft.V4):
                if draft >= oldest:
                    with suppress(ValidationError):
                        return _compile(schema, draft, originals)
        raise ConstraintError(_refusal(error, originals)) from None


def causes(validator: Validator, value: Json) -> Iterator[ValidationError]:
    """The errors; for a failed `anyOf` or `oneOf`, those of the branch that came nearest."""
    for error in validator.iter_errors(value):
        yield from _nearest(error)


@lru_cache(maxsize=256)
def string_validator(keyword: str, value: str) -> Validator:
    """For one `pattern` or `format`, so that lowering reads it just as the check does."""
    schema: dict[str, Json] = {keyword: value}
    respell(Document(schema, Draft.V2020), Originals())
    return _VALIDATORS[Draft.V2020](schema, keywords={LINEAR: LinearPattern}, validate_formats=True, offline=True)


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


def _compile(schema: dict[str, Json] | bool, draft: Draft, originals: Originals) -> tuple[Document, Check]:
    document = Document(schema, draft)
    document.refuse_loops()
    respelled = deepcopy(schema)
    respell(Document(respelled, draft), originals)
    # Generators write `"format": "uuid"` under draft 7, which predates it, and mean it.
    newer = set(jsonschema_rs.known_formats(Draft.V2020)) - set(jsonschema_rs.known_formats(draft))
    formats = {name: string_validator("format", name).is_valid for name in newer}
    validator = _VALIDATORS[draft](
        respelled, formats=formats, keywords={LINEAR: LinearPattern}, validate_formats=True, offline=True
    )
    return document, Check(validator, originals)


def _refusal(error: ValidationError, originals: Originals) -> str:
    if isinstance(error.kind, ValidationErrorKind.Referencing):
        if remote := re.match(r"Resource '(.*?)' is not present", error.message):
            return f"the schema refers to {_clip(remote[1])!r}, and nothing is fetched: put that schema under $defs"
        return f"a reference in the schema does not resolve: {_clip(originals.restore(error.message))}"
    return f"the schema is not valid JSON Schema: {_describe(next(_nearest(error)), originals)}"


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


def _describe(error: ValidationError, originals: Originals) -> str:
    steps = [step_to(originals.restore(str(step))) for step in error.instance_path]
    message = _clip(originals.restore(error.message))
    if isinstance(error.kind, ValidationErrorKind.Enum):  # the library names two; a retry is better off with all
        options = json.dumps(error.kind.options, ensure_ascii=False, default=float)
        message = f"{_clip(error.message.rpartition(' is not one of ')[0], 60)} is not one of {_clip(options)}"
    return f"at /{_clip('/'.join(steps))}: {message}" if steps else message


def _clip(text: str, most: int = 160) -> str:
    """Keeps both ends: a message starts with the value, which can be long, and ends with the reason."""
    return text if len(text) <= most else f"{text[: most // 3]} ... {text[-2 * most // 3 :]}"
