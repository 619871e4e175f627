"""The flags that decide how a row is answered, and the request that they make of it."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import msgspec
from msgspec import Raw

from textgen_cli.batch.rows import CHAT_ROUTE, TEXT_ROUTE, Ask, Result
from textgen_cli.console import UserError
from textgen_runtime.constraints.types import Constraint, Kind

T = TypeVar("T")

TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_new_tokens", "max_output_tokens")
_CONSTRAINT_FIELDS = {
    Kind.SCHEMA: "guided_json",
    Kind.CHOICE: "guided_choice",
    Kind.REGEX: "guided_regex",
    Kind.GRAMMAR: "guided_grammar",
}
_FLAGS = {
    **{field: f"--{kind}" for kind, field in _CONSTRAINT_FIELDS.items()},
    "on_limit": "--on-limit",
    "choice_scores": "--scores",
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    preset: str | None = None
    constraint: Constraint | None = None
    system: str | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    on_limit: str | None = None
    scores: bool = False
    names_model: bool = False
    """--model is given, so the model that a row asks for does not count."""

    def __post_init__(self) -> None:
        kind = self.constraint and self.constraint.kind
        if self.scores and kind not in (None, Kind.CHOICE):
            raise UserError(f"--scores is for a list of choices, and cannot go with --{kind}")
        if self.on_limit == "finish" and kind not in (None, Kind.SCHEMA):
            raise UserError(f"--on-limit finish is for a JSON answer, and cannot go with --{kind}")

    @property
    def schema(self) -> str | None:
        return self.constraint.text if self.constraint and self.constraint.kind is Kind.SCHEMA else None

    @property
    def choices(self) -> list[str]:
        return json.loads(self.constraint.text) if self.constraint and self.constraint.kind is Kind.CHOICE else []

    @cached_property
    def fields(self) -> dict[str, object]:
        """The request's fields that the flags set. They win over a row's own."""
        fields: dict[str, object] = {
            "max_tokens": self.max_tokens,
            "temperature": self.temperature,
            "on_limit": self.on_limit,
            "choice_scores": self.scores or None,
        }
        if self.constraint:
            kind, text = self.constraint.kind, self.constraint.text
            fields[_CONSTRAINT_FIELDS[kind]] = Raw(text.encode()) if kind in (Kind.SCHEMA, Kind.CHOICE) else text
        return {name: value for name, value in fields.items() if value is not None}

    def flag_for(self, field: str | None) -> str | None:
        """Returns the flag that set this field of the request, if one did and the field means the same for any row."""
        return _FLAGS.get(field) if field in self.fields else None

    def applied_to(self, ask: Ask) -> Ask | Result:
        if self.system:
            try:
                ask = _instructed(ask, self.system)
            except msgspec.DecodeError as error:
                return Result.bad_row(f"--system cannot be put in front of this row: {error}")
        overruled = (TOKEN_LIMITS if self.max_tokens else ()) + (("model",) if self.names_model else ())
        own = {name: value for name, value in ask.body.items() if name not in overruled}
        return replace(ask, body=own | ({"preset": self.preset} if self.preset else {}) | self.fields)


def _instructed(ask: Ask, system: str) -> Ask:
    """Puts the text in front of the row's own instructions, since many chat templates take only one system message."""
    body = dict(ask.body)
    if ask.path == TEXT_ROUTE and not ask.own_settings:
        return Ask(CHAT_ROUTE, {"messages": [_message("system", system), _message("user", body["prompt"])]})
    if ask.path == CHAT_ROUTE:
        messages = _read(body.get("messages"), list[dict[str, object]])
        if messages and messages[0].get("role") in ("system", "developer"):
            own = messages[0].get("content")
            parts = own if isinstance(own, list) else [{"type": "text", "text": own}]
            messages[0]["content"] = [{"type": "text", "text": system}, *parts]
        else:
            messages.insert(0, _message("system", system))
        body["messages"] = messages
    else:
        field = "instructions" if ask.path == "/v1/responses" else "prompt"
        body[field] = "\n\n".join(filter(None, (system, _read(body.get(field) or "", str))))
    return replace(ask, body=body)


def _message(role: str, content: object) -> dict[str, object]:
    return {"role": role, "content": content}


def _read(value: object, kind: type[T]) -> T:
    return msgspec.json.decode(msgspec.json.encode(value), type=kind)
