"""The defaults and the named presets of a service, as layers of settings."""

import json
from collections.abc import Collection

from textgen_crds.serving import Generation, GenerationFields, PresetConstraint
from textgen_runtime.constraints.types import Constraint, Kind
from textgen_runtime.http.errors import ApiError, quoted
from textgen_runtime.server.request import UNSET, Settings


class Presets:
    def __init__(self, generation: Generation) -> None:
        self.defaults = _settings(generation.defaults)
        self.named = {preset.name: _settings(preset) for preset in generation.presets}

    def layer(self, name: str | None) -> Settings:
        if name is None:
            return UNSET
        if name not in self.named:
            raise unknown_preset(name, self.named)
        return self.named[name]


def parts_of(model: str, served_name: str, adapters: Collection[str]) -> tuple[str | None, str | None]:
    """Returns the adapter and the preset that a model name such as `qwen@sentiment` or `sql@short` asks for."""
    name, at, preset = model.partition("@")
    if name != served_name and name not in adapters:
        others = " and the adapters that /v1/models lists" if adapters else ""
        raise ApiError("model_not_found", f"this service serves {served_name!r}{others}, not {quoted(model)}", "model")
    return None if name == served_name else name, preset if at else None


def unknown_preset(name: str, presets: Collection[str]) -> ApiError:
    known = f"choose one of {', '.join(presets)}" if presets else "this service has none"
    return ApiError("unknown_preset", f"there is no preset {quoted(name)}: {known}", "preset")


def _settings(fields: GenerationFields) -> Settings:
    same = {name: getattr(fields, name) for name in Settings.__struct_fields__}
    same["max_tokens"] = fields.max_tokens or fields.max_completion_tokens or fields.max_new_tokens
    same["constraint"] = fields.constraint and _constraint(fields.constraint)
    return Settings(**same)


def _constraint(spec: PresetConstraint) -> Constraint:
    texts = {
        Kind.CHOICE: spec.choice and json.dumps(spec.choice, ensure_ascii=False),
        Kind.REGEX: spec.regex,
        Kind.SCHEMA: spec.json_schema,
        Kind.GRAMMAR: spec.grammar,
    }
    return next(Constraint(kind, text) for kind, text in texts.items() if text)
