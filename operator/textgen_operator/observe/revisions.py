"""The formats in which the operator stores its state. Every later release must read them.

A revision is a ControllerRevision: its `Content` is the data, which cannot change, and its `Record` an annotation. The
Deployment has the `Rollout`, and a copy of its revision from which a lost history is begun again.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal, Self

from pydantic import ConfigDict, Field, ValidationError

from textgen_crds.base import Model
from textgen_crds.serving import Generation, Guided
from textgen_crds.spec import Spec
from textgen_crds.status import ResolvedStatus, RevisionState
from textgen_operator.kube import names
from textgen_operator.kube.objects import Manifest, annotation, name_of, short_hash
from textgen_operator.observe.shape import Variant
from textgen_runtime.protocol.adapters import AdapterSupport, PinnedAdapter
from textgen_runtime.protocol.weights import Inspection


class Stored(Model):
    model_config = ConfigDict(extra="ignore")

    version: Literal[1] = 1

    @classmethod
    def read(cls, text: str | None) -> Self | None:
        try:
            return cls.model_validate_json(text or "")
        except ValidationError:
            return None

    def dump(self) -> str:
        """The API server sorts the keys of a template, and a text that changed with their order would be drift."""
        fields = self.model_dump(mode="json", exclude_none=True)
        return json.dumps(fields, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


class PinnedModel(Stored):
    """A model's inspection, kept so that a branch that moves on the hub changes no pod."""

    key: str
    """Stands for the fields of the spec that name the model."""
    inspection: Inspection
    profile_key: str | None = None
    """Stands for the fields of the spec under which its profile was made. Release 0.1.0 made no profiles."""


class ManagedClaim(Model):
    """A claim that the operator makes. It holds one model, so a full one is never cleaned: it is replaced."""

    name: str
    size: str
    access_mode: str
    storage_class_name: str | None = None

    @property
    def shared(self) -> bool:
        return self.access_mode == "ReadWriteMany"


class Pods(Stored):
    """A pod template as it was first built, kept so that a new release of the operator restarts no model."""

    key: str
    """Stands for the fields of the spec that shape a pod."""
    template: Manifest
    resolved: ResolvedStatus
    claim: ManagedClaim | None = None
    store: str = ""
    """Names the volume and the folder of the weights."""
    adapters: AdapterSupport | None = None

    @property
    def label(self) -> str:
        return str(self.template["metadata"]["labels"][names.TEMPLATE_LABEL])

    @property
    def nodes(self) -> int:
        return int(annotation(self.template, names.NODES) or 1)

    @property
    def restart(self) -> str | None:
        return annotation(self.template, names.RESTART)


class DeployedPods(Pods):
    """The Deployment's copy. It is what we applied and not what is live, so an edit by hand is still repaired."""

    has_served: bool = False


class Settings(Stored):
    """The live settings that belong to a revision. It can be read from a pod's live config."""

    generation: Generation = Generation()
    guided: Guided = Guided()
    adapters: list[PinnedAdapter] = Field([])

    @classmethod
    def of(cls, spec: Spec, adapters: Sequence[PinnedAdapter] = ()) -> Self:
        settings = cls(generation=spec.generation, guided=spec.guided)
        return settings.model_copy(update={"adapters": list(adapters)}) if adapters else settings

    def same_as(self, other: "Settings | None") -> bool:
        return other is not None and self.model_dump() == other.model_dump()


class Content(Stored):
    """All that decides what a pod answers."""

    model: PinnedModel
    pods: Pods
    settings: Settings

    @property
    def digest(self) -> str:
        return short_hash([self.pods.key, self.pods.label, self.settings.model_dump(exclude_defaults=True)])

    def data(self) -> Manifest:
        """Settings go without the fields that were never set, which an older runtime may not know."""
        settings = self.settings.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        return self.model_dump(mode="json", exclude_none=True) | {"settings": settings}


class Failure(Model):
    reason: str
    message: str


class CanaryRun(Model):
    """How a revision fares as the canary."""

    model_config = ConfigDict(extra="ignore")

    weight: int = 0
    """The percentage of conversations that the routers are told to give it."""
    is_up: bool = False
    """It has had traffic since it last broke down."""
    breakdowns: int = 0
    last_breakdown: str | None = None


class Record(Stored):
    """What has become of a revision."""

    state: RevisionState
    failure: Failure | None = None
    """Why it was given up. It is not tried again until it has been withdrawn and asked for anew."""
    withdrawn: bool = False
    """The spec has moved on without it."""
    fetched: bool = False
    """Its shared volume has been filled."""
    restart: str | None = None
    """The last value of the restart annotation that has been acted on."""
    canary: CanaryRun | None = None
    """Set for as long as it runs as the canary."""


@dataclass(frozen=True, slots=True)
class Revision:
    name: str
    number: int
    content: Content
    record: Record

    @property
    def pods(self) -> Pods:
        return self.content.pods

    @property
    def label(self) -> str:
        return self.pods.label

    @property
    def commit(self) -> str:
        return self.content.model.inspection.revision

    def recording(self, **changes: object) -> "Revision":
        return replace(self, record=self.record.model_copy(update=changes))


class Rollout(Stored):
    """How far the Deployment is with one variant. Each new variant starts afresh, but for `closed_at`."""

    variant: Variant
    began_at: datetime
    proven: bool = False
    """It has passed its preflight."""
    floor: int | None = None
    """Old pods give way for as long as more than this many are ready."""
    freeing: bool = False
    """A pod is on its way out, and holds what a new one waits for."""
    freed_at: datetime | None = None
    nudges: int = 0
    """Each change makes the ReplicaSet ask the quota again at once, and not after its back-off of many minutes."""
    held_since: datetime | None = None
    closed_at: datetime | None = None
    """When the pods that lack the spec's keys were told to let no one in."""


class Scale(Stored):
    """The autoscaler's last decision. The ConfigMap has it."""

    replicas: int
    slept_at: datetime | None = None
    """Set while it sleeps."""
    woken_at: datetime | None = None
    """Set from a wake until a pod is ready."""
    failure: str | None = None
    """Set while it sleeps, if its pods were failing when it fell asleep."""


def parse_revision(manifest: Manifest) -> Revision | None:
    """Returns `None` for one that this release cannot read."""
    try:
        content = Content.model_validate(manifest.get("data"))
    except ValidationError:
        return None
    record = Record.read(annotation(manifest, names.RECORD)) or Record(state=RevisionState.PREVIOUS, withdrawn=True)
    return Revision(name_of(manifest), manifest["revision"], content, record)
