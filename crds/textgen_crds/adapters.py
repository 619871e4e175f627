"""spec.adapters and status.adapters: LoRA fine-tunes that are served on top of the model."""

from enum import StrEnum
from typing import TYPE_CHECKING, Self

from pydantic import Field, field_validator, model_validator

from textgen_crds.base import Model, cel
from textgen_crds.model import ENDPOINT, SOURCE_RULES, checked_uri, require_no_versions
from textgen_crds.serving import Name

if TYPE_CHECKING:
    from textgen_crds.spec import Spec

MOST_ADAPTERS = 64

_NOT_ON_MINDFORMERS = "adapters: mindformers cannot load them: use engine.name vllm, sglang or transformers"
_ONLY_GENERATE = "adapters: only the task generate takes them: merge the adapter into an embedder or a reranker"
_PRESET_NAMES_ONE = "generation.presets: each adapter must be one of adapters"

ADAPTER_RULES = {
    "!has(self.adapters) || !has(self.engine) || !has(self.engine.name) || self.engine.name != 'mindformers'": (
        _NOT_ON_MINDFORMERS
    ),
    "!has(self.adapters) || !has(self.task) || self.task == 'generate'": _ONLY_GENERATE,
    "!has(self.generation) || !has(self.generation.presets) || self.generation.presets.all(preset,"
    " !has(preset.adapter) || has(self.adapters) && self.adapters.exists(each, each.name == preset.adapter))": (
        _PRESET_NAMES_ONE
    ),
}
"""The spec's rules about adapters. `check_adapters` is the same in Python."""


class Adapter(Model):
    """A LoRA adapter as peft saves it. It is fetched with the model's credentials, variables and authorities."""

    model_config = cel(SOURCE_RULES)

    name: Name
    """Callers ask for it as the model <name>, or <name>@<preset>."""
    uri: str = Field(max_length=512)
    """The folder with adapter_config.json, in any form that model.uri takes."""
    revision: str | None = Field(None, pattern=r"^[^\s]+$", max_length=128)
    """A branch, tag, commit or digest; the main branch if unset. It is resolved once, so every pod serves the same."""
    endpoint: str | None = Field(None, pattern=ENDPOINT, max_length=1024)
    """As model.endpoint, which applies if this is unset and both come from the same hub, S3 or the same registry."""
    allow_other_base: bool = False
    """Serve it though its adapter_config.json names another base model. Its shapes must fit all the same."""

    _known_source = field_validator("uri")(checked_uri)

    @model_validator(mode="after")
    def _claims_have_no_versions(self) -> Self:
        require_no_versions(self.uri, self.revision, self.endpoint)
        return self


def check_adapters(spec: "Spec") -> None:
    if spec.adapters is not None and spec.engine.name == "mindformers":
        raise ValueError(_NOT_ON_MINDFORMERS)
    if spec.adapters is not None and spec.task not in (None, "generate"):
        raise ValueError(_ONLY_GENERATE)
    names = {adapter.name for adapter in spec.adapters or ()}
    for preset in spec.generation.presets:
        if preset.adapter and preset.adapter not in names:
            raise ValueError(f"{_PRESET_NAMES_ONE}, and {preset.adapter} is not")


class AdapterState(StrEnum):
    PENDING = "Pending"
    READY = "Ready"
    FAILED = "Failed"


class AdapterStatus(Model):
    name: str
    """As in spec.adapters."""
    state: AdapterState
    """Ready once every ready pod has warmed the weights that the spec asks for."""
    reason: str | None = None
    """Why it is not Ready, in one word for programs."""
    message: str | None = None
    """The cause and the remedy, for people."""
    commit: str | None = None
    """The commit that it is pinned to."""
    rank: int | None = None
    """Its LoRA rank."""
    ready_replicas: int = 0
    """Pods that answer under this name, with these weights or, until those are warm, with the earlier ones."""
