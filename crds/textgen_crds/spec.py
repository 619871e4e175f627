"""The spec as a whole, with its sections about pods and their Service.

The CRD defaults only `replicas`. Every other default is resolved in code, so that a stored resource holds just what its
author wrote.
"""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, PlainValidator, WithJsonSchema, model_validator

from textgen_crds.base import Model, cel
from textgen_crds.core import Image, Resources, SecretRef
from textgen_crds.engine import Accelerator, Engine
from textgen_crds.model import ModelSpec
from textgen_crds.serving import Generation, Guided, Limits, Warmup

_PERCENT = "^(100|[1-9]?[0-9])%$"
_ROLLOUT_MOVES = "with maxSurge 0, maxUnavailable must be above 0, or no rollout could begin"
_DEVICES_ADD_UP = "engine.parallelism: tensor times pipeline must equal accelerator.count"
_NO_DEVICE_MEMORY = "engine.memoryFraction and engine.cpuOffload do not apply to accelerator.type cpu"
_PRESET_EXISTS = "warmup.probes: each preset must be one of generation.presets"
_NO_COLON = "model.servedName may not hold a colon with SGLang, which reads what follows it as a LoRA adapter"


def _count_or_percent(value: object) -> int | str:
    text = str(value)
    if not re.fullmatch(f"[0-9]+|{_PERCENT}", text):
        raise ValueError(f"{value!r} is neither a number of pods nor a percentage such as 25%")
    return text if text.endswith("%") else int(text)


_Pods = Annotated[
    int | str,
    PlainValidator(_count_or_percent),
    WithJsonSchema({"x-kubernetes-int-or-string": True, "pattern": _PERCENT, "minimum": 0}),
]


class Runtime(Model):
    image: Image | None = None
    """The image of the front and of the download; the operator's own if unset."""
    resources: Resources = Resources()
    """CPU and memory of the front."""


class Auth(Model):
    api_keys_secret_ref: SecretRef
    """A Secret of which each value is a valid bearer key. If it is missing or empty, no one gets in."""


class Rollout(Model):
    model_config = cel(
        {
            "!has(self.maxSurge) || !(string(self.maxSurge) in ['0', '0%'])"
            " || has(self.maxUnavailable) && !(string(self.maxUnavailable) in ['0', '0%'])": _ROLLOUT_MOVES
        }
    )

    max_surge: _Pods = 1
    """Pods, or a percentage, that may run above replicas during a change."""
    max_unavailable: _Pods = 0
    """Pods, or a percentage, that may be missing during a change. Set 1 where there is no spare device."""
    drain_seconds: int = Field(570, ge=0, le=86400)
    """How long a stopping pod may take to finish its requests. A change replaces the pods."""

    @model_validator(mode="after")
    def _moves(self) -> Self:
        if {self.max_surge, self.max_unavailable} <= {0, "0%"}:
            raise ValueError(_ROLLOUT_MOVES)
        return self


class ServiceSpec(Model):
    type: Literal["ClusterIP", "NodePort", "LoadBalancer"] = "ClusterIP"
    """The Service's type."""
    port: int = Field(80, ge=1, le=65535)
    """The Service's port."""
    annotations: dict[str, str] = Field({})
    """The Service's annotations, such as a load balancer's settings."""


class Spec(Model):
    model_config = cel(
        {
            "!has(self.engine) || !has(self.engine.parallelism) || [self.engine.parallelism].all(p,"
            " [has(self.accelerator.count) ? self.accelerator.count : 1].all(count,"
            " [has(p.pipeline) ? p.pipeline : 1].all(stages,"
            " has(p.tensor) ? p.tensor * stages == count : count % stages == 0)))": _DEVICES_ADD_UP,
            "self.accelerator.type != 'cpu' || !has(self.engine)"
            " || !has(self.engine.memoryFraction) && !has(self.engine.cpuOffload)": _NO_DEVICE_MEMORY,
            "!has(self.warmup) || !has(self.warmup.probes) || self.warmup.probes.all(probe, !has(probe.preset)"
            " || has(self.generation) && has(self.generation.presets)"
            " && self.generation.presets.exists(preset, preset.name == probe.preset))": _PRESET_EXISTS,
            "!has(self.engine) || !has(self.engine.name) || self.engine.name != 'sglang'"
            " || !has(self.model.servedName) || !self.model.servedName.contains(':')": _NO_COLON,
        }
    )

    model: ModelSpec
    """Which model, and how to reach it."""
    accelerator: Accelerator
    """The devices of each replica."""
    engine: Engine = Engine()
    """The inference engine and its settings. A change replaces the pods."""
    runtime: Runtime = Runtime()
    """The container in front of the engine. A change replaces the pods."""
    replicas: int = Field(1, ge=0, le=1000)
    """How many pods serve. kubectl scale and autoscalers set it; the operator never does."""
    generation: Generation = Generation()
    guided: Guided = Guided()
    limits: Limits = Limits()
    warmup: Warmup = Warmup()
    auth: Auth | None = None
    """API keys. If unset, everyone who can reach the Service gets in."""
    rollout: Rollout = Rollout()
    """How pods are replaced."""
    service: ServiceSpec = ServiceSpec()
    """The Service, which is named as the resource."""

    @property
    def tensor_parallelism(self) -> int:
        return self.engine.parallelism.tensor or self.accelerator.count // self.engine.parallelism.pipeline

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        engine = self.engine
        if self.tensor_parallelism * engine.parallelism.pipeline != self.accelerator.count:
            raise ValueError(f"{_DEVICES_ADD_UP}, which is {self.accelerator.count}")
        if self.accelerator.type == "cpu" and (engine.memory_fraction or engine.cpu_offload):
            raise ValueError(_NO_DEVICE_MEMORY)
        presets = {preset.name for preset in self.generation.presets}
        for probe in self.warmup.probes:
            if probe.preset and probe.preset not in presets:
                raise ValueError(f"{_PRESET_EXISTS}, and {probe.preset} is not")
        if engine.name == "sglang" and ":" in (self.model.served_name or ""):
            raise ValueError(_NO_COLON)
        return self
