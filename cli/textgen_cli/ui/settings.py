"""The settings form, and what it adds to a request.

Numbers are typed and not slid, because an empty field has a meaning: the preset or the service decides.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from chainlit.input_widget import InputWidget, Select, TextInput

from textgen_cli.console import UserError

_NONE = "None"
_CONSTRAINTS = {"Choice list": "choice", "Regex": "regex", "JSON schema": "json", "Grammar": "grammar"}
_NUMBERS: dict[str, tuple[str, type[int | float]]] = {
    "temperature": ("Temperature", float),
    "top_p": ("Top p", float),
    "top_k": ("Top k", int),
    "repetition_penalty": ("Repetition penalty", float),
    "max_tokens": ("Max tokens", int),
    "seed": ("Seed", int),
}


@dataclass(slots=True)
class Settings:
    system: str = ""
    fields: dict[str, object] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    """What is in force, for the line below a reply."""


def form() -> list[InputWidget]:
    hint = "Choices, one a line; a regex; a JSON schema; or a Lark or GBNF grammar"
    return [
        Select(id="kind", label="Kind of constraint", values=[_NONE, *_CONSTRAINTS], initial_value=_NONE),
        TextInput(id="constraint", label="Constraint", initial="", placeholder=hint, multiline=True),
        TextInput(id="system", label="System message", initial="", placeholder="default", multiline=True),
        *(TextInput(id=name, label=label, initial="", placeholder="default") for name, (label, _) in _NUMBERS.items()),
    ]


def read(values: Mapping[str, str | None]) -> Settings:
    """Ranges and the constraint's syntax are left to the service, whose errors name the cause."""
    settings = Settings(system=(values.get("system") or "").strip())
    kind, text = values.get("kind") or _NONE, (values.get("constraint") or "").strip("\r\n")
    if kind in _CONSTRAINTS:
        settings.fields["structured_outputs"] = _constraint(kind, text)
        settings.remarks.append(kind)
    elif text:
        settings.remarks.append(f"the pasted constraint is off: its kind is {_NONE}")
    for name, (label, parse) in _NUMBERS.items():
        if typed := (values.get(name) or "").strip():
            settings.fields[name] = number = _number(label, typed, parse)
            settings.remarks.append(f"{label} {number}")
    return settings


def _constraint(kind: str, text: str) -> dict[str, str | list[str]]:
    if not text.strip():
        raise UserError(f"the constraint is {kind} but has no text: paste one in the settings, or choose {_NONE}")
    name = _CONSTRAINTS[kind]
    return {name: [line.strip() for line in text.splitlines() if line.strip()] if name == "choice" else text}


def _number(label: str, typed: str, parse: type[int | float]) -> int | float:
    try:
        if math.isfinite(number := parse(typed)):
            return number
    except (ValueError, OverflowError):
        pass
    wanted = "a whole number" if parse is int else "a number such as 0.7"
    raise UserError(f"{label} is {typed!r}: in the settings, make it {wanted}, or leave it empty")
