"""The spec as a whole, with its sections about pods and their Service.

The CRD defaults only `replicas`. Every other default is resolved in code, so that a stored resource holds just what its
author wrote.
"""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, PlainValidator, WithJsonSchema, model_validator

from textgen_crds.adapters import ADAPTER_RULES, MOST_ADAPTERS, Adapter, check_adapters
from textgen_crds.base import KEYED_BY_NAME, Model, cel, require_unique_names
from textgen_crds.child_metadata import ChildMetadata
from textgen_crds.core import Image, Resources, SecretRef
from textgen_crds.engine import WORKER_ENGINES, Accelerator, Degrees, Engine
from textgen_crds.model import ModelSpec
from textgen_crds.scaling import Autoscaling, Routing
from textgen_crds.serving import Generation, Guided, Limits, Warmup
from textgen_crds.storage import Storage

_PERCENT = "^(100|[1-9]?[0-9])%$"
_ROLLOUT_CAN_BEGIN = "with maxSurge 0, maxUnavailable must be above 0, or no rollout could begin"
_DEVICES_ADD_UP = "engine.parallelism: tensor times pipeline times data must equal accelerator.count times nodes"
_NO_DEVICE_MEMORY = "engine.memoryFraction and engine.cpuOffload do not apply to accelerator.type cpu"
_PRESET_EXISTS = "warmup.probes: each preset must be one of generation.presets"
_ONE_DEVICE = "transformers and mindformers use one device: leave out accelerator.count, and scale with replicas"
_ONE_NODE = "accelerator.nodes: transformers and mindformers run on one node: use engine.name vllm or sglang"
_ONLY_GENERATES = "task: transformers and mindformers only generate: use engine.name vllm or sglang"
_NGRAMS = "generation: noRepeatNgramSize needs engine.name transformers or mindformers: use repetitionPenalty"
_ON_WORKER = f"has(self.engine) && has(self.engine.name) && self.engine.name in {WORKER_ENGINES}"
_NO_COLON = "model.servedName may not hold a colon with SGLang, which reads what follows it as a LoRA adapter"
_TARGET_IN_REACH = (
    "autoscaling.targetConcurrency must be at most limits.maxConcurrency plus limits.maxQueue, "
    "which is all that a replica takes"
)
_KEYS_OR_OPEN = "set either apiKeysSecretRef or open: true"
EXPOSED_WITHOUT_AUTH = (
    "spec.service.type exposes the service outside the cluster, and it has no API keys: "
    "set auth.apiKeysSecretRef, or auth.open: true if anyone may use it"
)

# Where an engine does not run: a field of the accelerator, its values there, and the message.
_UNSUPPORTED_DEVICES = (
    ("sglang", "arch", ["310p"], "engine.name: sglang does not run on ascend 310p: use vllm"),
    ("mindformers", "arch", ["310p"], "engine.name: mindformers does not run on ascend 310p: use vllm"),
    ("mindformers", "type", ["nvidia", "amd"], "engine.name: mindformers runs on ascend and cpu only: use vllm"),
    ("transformers", "type", ["ascend"], "engine.name: transformers does not run on ascend: use vllm or mindformers"),
)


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

_Origin = Annotated[str, Field(pattern=r"^(\*|[a-zA-Z][-+.a-zA-Z0-9]*://[-_.:a-zA-Z0-9\[\]]+/?)$", max_length=300)]


class Runtime(Model):
    image: Image | None = None
    """The image of the runtime container and of the download; the operator's own if unset."""
    resources: Resources = Resources()
    """CPU and memory of the runtime container, and of each router."""


class Auth(Model):
    model_config = cel({"has(self.apiKeysSecretRef) != (has(self.open) && self.open)": _KEYS_OR_OPEN})

    api_keys_secret_ref: SecretRef | None = None
    """A Secret of which each value is a valid bearer key. If it is missing or empty, no one gets in."""
    open: bool = False
    """No keys, on purpose. Without keys, a NodePort or a LoadBalancer needs this."""

    @property
    def secret(self) -> str | None:
        return self.api_keys_secret_ref.name if self.api_keys_secret_ref else None

    @model_validator(mode="after")
    def _keys_or_open(self) -> Self:
        if self.open == bool(self.secret):
            raise ValueError(_KEYS_OR_OPEN)
        return self


class Canary(Model):
    weight: int = Field(10, ge=0, le=100)
    """The percentage of conversations that the canary gets. A change restarts nothing."""
    replicas: int = Field(1, ge=1, le=1000)
    """How many replicas the canary has, beside the serving ones. No serving pod is stopped for it."""


class Rollout(Model):
    model_config = cel(
        {
            "!has(self.maxSurge) || !(string(self.maxSurge) in ['0', '0%'])"
            " || has(self.maxUnavailable) && !(string(self.maxUnavailable) in ['0', '0%'])": _ROLLOUT_CAN_BEGIN
        }
    )

    max_surge: _Pods = 1
    """Pods, or a percentage, that may run above replicas during a change."""
    max_unavailable: _Pods | None = None
    """Pods, or a percentage, that may be missing during a change. If unset, none until surgeWaitSeconds pass."""
    surge_wait_seconds: int = Field(120, ge=0, le=86400)
    """How long a new pod waits for a device before an old pod is stopped for it. Unused if maxUnavailable is set."""
    drain_seconds: int = Field(570, ge=0, le=86400)
    """How long a stopping pod may take to finish its requests. A change replaces the pods."""
    canary: Canary | None = None
    """While set, a change runs beside the serving pods, behind a router. Remove it to promote the change."""

    @property
    def allows_extra(self) -> bool:
        return self.max_surge not in (0, "0%")

    @property
    def allows_missing(self) -> bool:
        return self.max_unavailable not in (None, 0, "0%")

    @model_validator(mode="after")
    def _can_begin(self) -> Self:
        if not (self.allows_extra or self.allows_missing):
            raise ValueError(_ROLLOUT_CAN_BEGIN)
        return self


class ServiceSpec(Model):
    type: Literal["ClusterIP", "NodePort", "LoadBalancer"] = "ClusterIP"
    """The Service's type. NodePort and LoadBalancer need auth."""
    ip_family_policy: Literal["SingleStack", "PreferDualStack", "RequireDualStack"] | None = None
    """If unset, a ClusterIP gets each IP family of the cluster. Other types get one, or keep those that they have."""
    port: int = Field(80, ge=1, le=65535)
    """The Service's port."""
    annotations: dict[str, str] = Field({})
    """The Service's annotations, such as a load balancer's settings."""
    cors_origins: list[_Origin] = Field([], max_length=64)
    """Sites whose pages may call the API, such as https://app.example, or * for all. Applied without a restart."""

    @property
    def is_exposed(self) -> bool:
        return self.type != "ClusterIP"


class PodMetadata(Model):
    labels: dict[str, str] = Field({})
    """Labels of the pods. The prefix textgen.dev/ is the operator's."""
    annotations: dict[str, str] = Field({})
    """Annotations of the pods."""


class PodTemplate(Model):
    metadata: PodMetadata = PodMetadata()
    """Added to the metadata of every pod."""
    spec: Annotated[
        dict[str, JsonValue], WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})
    ] = Field({})
    """Part of a pod's spec. Lists are merged by name; the containers are engine, runtime and (init) fetch."""


class Spec(Model):
    model_config = cel(
        {
            "!has(self.engine) || !has(self.engine.parallelism) || [self.engine.parallelism].all(p,"
            " [has(self.accelerator.count) ? self.accelerator.count : 1].all(count,"
            " [has(self.accelerator.nodes) ? self.accelerator.nodes : 1].all(nodes,"
            " [has(p.data) ? p.data : 1].all(data,"
            " [has(p.pipeline) ? p.pipeline : (has(p.tensor) ? p.tensor * data == count : data == 1) ? nodes : 1]"
            ".all(stages, has(p.tensor) ? p.tensor * stages * data == count * nodes"
            " : count * nodes % (stages * data) == 0)))))": _DEVICES_ADD_UP,
            "self.accelerator.type != 'cpu' || !has(self.engine)"
            " || !has(self.engine.memoryFraction) && !has(self.engine.cpuOffload)": _NO_DEVICE_MEMORY,
            "!has(self.warmup) || !has(self.warmup.probes) || self.warmup.probes.all(probe, !has(probe.preset)"
            " || has(self.generation) && has(self.generation.presets)"
            " && self.generation.presets.exists(preset, preset.name == probe.preset))": _PRESET_EXISTS,
            "!has(self.engine) || !has(self.engine.name) || self.engine.name != 'sglang'"
            " || !has(self.model.servedName) || !self.model.servedName.contains(':')": _NO_COLON,
            f"!({_ON_WORKER}) || !has(self.accelerator.count) || self.accelerator.count == 1": _ONE_DEVICE,
            f"!({_ON_WORKER}) || !has(self.accelerator.nodes) || self.accelerator.nodes == 1": _ONE_NODE,
            f"!({_ON_WORKER}) || !has(self.task) || self.task == 'generate'": _ONLY_GENERATES,
            f"{_ON_WORKER} || !has(self.generation) ||"
            " (!has(self.generation.defaults) || !has(self.generation.defaults.noRepeatNgramSize))"
            " && (!has(self.generation.presets) || self.generation.presets.all(p, !has(p.noRepeatNgramSize)))": _NGRAMS,
            "!has(self.autoscaling) || !has(self.autoscaling.targetConcurrency) || self.autoscaling.targetConcurrency"
            " <= (has(self.limits) && has(self.limits.maxConcurrency) ? self.limits.maxConcurrency"
            f" : {Limits().max_concurrency})"
            " + (has(self.limits) && has(self.limits.maxQueue) ? self.limits.maxQueue"
            f" : {Limits().max_queue})": _TARGET_IN_REACH,
            **{
                f"!has(self.engine) || !has(self.engine.name) || self.engine.name != '{name}'"
                f" || !has(self.accelerator.{field}) || !(self.accelerator.{field} in {values})": message
                for name, field, values, message in _UNSUPPORTED_DEVICES
            },
            **ADAPTER_RULES,
        }
    )

    model: ModelSpec
    """Which model, and how to reach it."""
    accelerator: Accelerator
    """The devices of each replica."""
    task: Literal["generate", "embed", "rerank"] | None = None
    """What the service does: generate text, embed it, or rerank passages. What the model was made for if unset."""
    engine: Engine = Engine()
    """The inference engine and its settings. A change replaces the pods."""
    runtime: Runtime = Runtime()
    """The container in front of the engine. A change replaces the pods."""
    replicas: int = Field(1, ge=0, le=1000)
    """How many replicas serve; with autoscaling, the fewest while awake. 0 is off. The operator never sets it."""
    autoscaling: Autoscaling | None = None
    """Adds replicas under load, and may let the service sleep without any. Applied without a restart."""
    routing: Routing | None = None
    """Puts routers between the Service and the replicas. Sleeping and canaries bring routers too."""
    storage: Storage = Storage()
    """Where the pods keep the weights. A change replaces the pods, except one of retain or keepUnusedDays."""
    adapters: list[Adapter] | None = Field(None, max_length=MOST_ADAPTERS, json_schema_extra=KEYED_BY_NAME)
    """LoRA adapters of the model. Setting the field replaces the pods; later changes usually restart nothing."""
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
    child_metadata: ChildMetadata = ChildMetadata()
    """Put on every child and pod, with no restart. A key that podTemplate or service.annotations sets wins."""
    pod_template: PodTemplate = PodTemplate()
    """Merged into the pods last. Host access, privilege and service accounts need the administrator's consent."""

    @property
    def keys_secret(self) -> str | None:
        """The name of the Secret of API keys, or `None` if everyone gets in."""
        return self.auth.secret if self.auth else None

    @property
    def degrees(self) -> Degrees:
        return self.engine.parallelism.degrees(self.accelerator)

    @model_validator(mode="after")
    def _adapters_agree(self) -> Self:
        require_unique_names(self.adapters or [])
        check_adapters(self)
        return self

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        engine = self.engine
        if self.degrees.devices != self.accelerator.devices:
            raise ValueError(f"{_DEVICES_ADD_UP}, which is {self.accelerator.devices}")
        if self.accelerator.type == "cpu" and (engine.memory_fraction or engine.cpu_offload):
            raise ValueError(_NO_DEVICE_MEMORY)
        for name, field, values, message in _UNSUPPORTED_DEVICES:
            if engine.name == name and getattr(self.accelerator, field) in values:
                raise ValueError(message)
        target = self.autoscaling.target_concurrency if self.autoscaling else None
        if target and target > self.limits.max_concurrency + self.limits.max_queue:
            raise ValueError(f"{_TARGET_IN_REACH}, and {target} is not")
        presets = {preset.name for preset in self.generation.presets}
        for probe in self.warmup.probes:
            if probe.preset and probe.preset not in presets:
                raise ValueError(f"{_PRESET_EXISTS}, and {probe.preset} is not")
        if engine.name == "sglang" and ":" in (self.model.served_name or ""):
            raise ValueError(_NO_COLON)
        layers = (self.generation.defaults, *self.generation.presets)
        if engine.name in WORKER_ENGINES:
            if self.accelerator.count != 1:
                raise ValueError(_ONE_DEVICE)
            if self.accelerator.nodes != 1:
                raise ValueError(_ONE_NODE)
            if self.task not in (None, "generate"):
                raise ValueError(_ONLY_GENERATES)
        elif any(each.no_repeat_ngram_size is not None for each in layers):
            raise ValueError(_NGRAMS)
        return self
