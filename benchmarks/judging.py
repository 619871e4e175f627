"""What a caller got for a schema. The judge is the `jsonschema` package, which the front does not use."""

import json
from collections.abc import Callable
from decimal import Decimal
from enum import StrEnum
from typing import Any, NoReturn

import jsonschema
import referencing


class Outcome(StrEnum):
    VALID = "valid"
    TRUNCATED = "truncated"
    REFUSED = "refused"
    SILENTLY_INVALID = "silently invalid"
    VIOLATION = "422"
    SERVER_ERROR = "5xx"
    NO_REPLY = "no reply"
    UNJUDGED = "unjudged"  # the reference cannot read the schema


def judge(schema: bytes, status: int | None, body: str) -> tuple[Outcome, str]:
    if status is None:
        return Outcome.NO_REPLY, body
    if status >= 500:
        return Outcome.SERVER_ERROR, body
    if status != 200:
        return Outcome.VIOLATION if status == 422 else Outcome.REFUSED, body
    [choice] = json.loads(body)["choices"]
    text = choice["message"]["content"] or ""
    if choice["finish_reason"] != "stop":
        return Outcome.TRUNCATED if choice["finish_reason"] == "length" else Outcome.SERVER_ERROR, text
    try:
        return Outcome.VALID if reference(schema)(text) else Outcome.SILENTLY_INVALID, text
    except Exception:  # a pattern that Python cannot compile, a reference that does not resolve, and so on
        return Outcome.UNJUDGED, text


def reference(schema_text: str | bytes) -> Callable[[str], bool]:
    """Whether a text is strict JSON that satisfies the schema, in the schema's draft and with formats asserted."""
    schema = json.loads(schema_text, parse_float=Decimal)
    draft: Any = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    formats = jsonschema.Draft202012Validator.FORMAT_CHECKER
    validator = draft(schema, format_checker=formats, registry=referencing.Registry())
    whole_is_integer = draft is not jsonschema.Draft4Validator

    def number(text: str) -> int | Decimal:  # the package knows that 1.0 is an integer only if it is a float
        exact = Decimal(text)
        return int(exact) if whole_is_integer and exact.adjusted() < 400 and exact == int(exact) else exact

    def members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return dict(pairs) if len(dict(pairs)) == len(pairs) else refuse("a repeated key")

    def refuse(what: str) -> NoReturn:
        raise ValueError(what)

    def is_valid(text: str) -> bool:
        try:
            value = json.loads(text, parse_float=number, parse_constant=refuse, object_pairs_hook=members)
        except ValueError:
            return False
        return bool(validator.is_valid(value))

    return is_valid
