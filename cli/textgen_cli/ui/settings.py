"""The settings form, and what it adds to a request.

Numbers are typed and not slid, because an empty field has a meaning: the preset or the service decides.
"""

import math
from dataclasses import dataclass, field

from chainlit.input_widget import InputWidget, RadioGroup, Switch, TextInput

from textgen_cli.console import UserError
from textgen_cli.ui.tab import Form

_NONE = "None"
_CONSTRAINTS = {"Choice list": "choice", "Regex": "regex", "JSON schema": "json", "Grammar": "grammar"}
# Each has its label, the value that it sends, and the kind of constraint that it applies to.
_SWITCHES: dict[str, tuple[str, object, str]] = {
    "choice_scores": ("Score each choice", True, "Choice list"),
    "on_limit": ("Finish JSON within the limit", "finish", "JSON schema"),
}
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
    constraint: str | None = None
    """The constraint's kind, as the API spells it."""
    fields: dict[str, object] = field(default_factory=dict)
    in_force: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)

    def caption(self, preset: str | None) -> list[str]:
        """What was in force, for the line below a reply."""
        if preset is None:
            return [*self.in_force, *self.unused]
        overrides = f", except: {', '.join(self.in_force)}" if self.in_force else ""
        return [f"Preset {preset}{overrides}", *self.unused]


def form(values: Form) -> list[InputWidget]:
    def box(name: str, label: str, hint: str = "default", *, multiline: bool = False) -> InputWidget:
        return TextInput(id=name, label=label, initial=_text(values, name), placeholder=hint, multiline=multiline)

    kind = _text(values, "kind") or _NONE
    hint = "Choices, one a line; a regex; a JSON schema; or a Lark or GBNF grammar"
    return [
        RadioGroup(id="kind", label="Kind of constraint", values=[_NONE, *_CONSTRAINTS], initial_value=kind),
        box("constraint", "Constraint", hint, multiline=True),
        box("system", "System message", multiline=True),
        *(box(name, label) for name, (label, _) in _NUMBERS.items()),
        *(Switch(id=name, label=label, initial=bool(values.get(name))) for name, (label, *_) in _SWITCHES.items()),
    ]


def read(values: Form) -> Settings:
    """Ranges and the constraint's syntax are left to the service, whose errors name the cause."""
    settings = Settings(system=_text(values, "system").strip())
    if settings.system:
        settings.in_force.append("System message")
    kind, text = _text(values, "kind"), _text(values, "constraint").strip("\r\n")
    if kind in _CONSTRAINTS:
        settings.constraint = _CONSTRAINTS[kind]
        settings.fields["structured_outputs"] = _constraint(kind, text)
        settings.in_force.append(kind)
    elif text:
        settings.unused.append(f"the pasted constraint is off: its kind is {_NONE}")
    for name, (label, parse) in _NUMBERS.items():
        if typed := _text(values, name).strip():
            settings.fields[name] = number = _number(label, typed, parse)
            settings.in_force.append(f"{label} {number}")
    for name, (label, value, applies_to) in _SWITCHES.items():
        if values.get(name) and settings.constraint and kind != applies_to:
            settings.unused.append(f"{label} is off: it needs the kind {applies_to}")
        elif values.get(name):
            settings.fields[name] = value
            settings.in_force.append(label)
    return settings


def _text(values: Form, name: str) -> str:
    return str(values.get(name) or "")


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
