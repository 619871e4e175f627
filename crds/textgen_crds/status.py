"""What the operator reports."""

from enum import StrEnum
from typing import Literal, Self

from pydantic import ConfigDict, Field, ValidationError

from textgen_crds.adapters import AdapterStatus
from textgen_crds.base import KEYED_BY_TYPE, Model


class Phase(StrEnum):
    PENDING = "Pending"
    FETCHING = "Fetching"
    CONVERTING = "Converting"
    STARTING = "Starting"
    WARMING = "Warming"
    READY = "Ready"
    DEGRADED = "Degraded"
    FAILED = "Failed"
    STOPPED = "Stopped"
    IDLE = "Idle"


class RevisionState(StrEnum):
    SERVING = "Serving"
    CANDIDATE = "Candidate"
    FAILED = "Failed"
    PREVIOUS = "Previous"


class Condition(Model):
    type: str
    """Fits, WeightsReady, Progressing, Available (some pod serves) or Ready (the current spec serves). Reconciling,
    Stalled and Unprotected (exposed with no API keys) are listed only while they hold."""
    status: Literal["True", "False", "Unknown"]
    """Whether the condition holds."""
    reason: str
    """The cause, in one word for programs."""
    message: str
    """The cause and the remedy, for people."""
    observed_generation: int
    """The generation of the spec that this is about."""
    last_transition_time: str = Field(json_schema_extra={"format": "date-time"})
    """When status last changed."""


class Download(Model):
    done_bytes: int
    """Bytes that are in the store."""
    total_bytes: int
    """Bytes of all the files."""


class ResolvedStatus(Model):
    model_config = ConfigDict(extra="ignore")  # It is also kept with the pod template, across releases.

    revision: str
    """The commit that the pods serve."""
    weight_bytes: int
    """The size of the weights."""
    total_bytes: int
    """The size of all the files that are downloaded."""
    engine_image: str
    """The image of the engine container."""
    runtime_image: str
    """The image of the runtime container."""
    context_length: int | None = None
    """The most tokens in prompt and reply together, as the ready pods' engines report it."""


class HistoryEntry(Model):
    number: int
    """Counts up with each change. A revision that is tried again gets a new number."""
    commit: str
    """The model's commit."""
    state: RevisionState
    """Serving is the last good one. A Candidate is on its way to replace it."""
    message: str | None = None
    """Why it failed."""


class CanaryStatus(Model):
    revision: int
    """Its number in history."""
    weight: int
    """The percentage of conversations that it gets now, which is 0 while it is not ready or fails."""
    ready: str
    """Its ready replicas out of those that are wanted, such as 0/1."""


class ApiKeys(Model):
    names: list[str]
    """The Secret's entries that some pod accepts. One that is gone from here has no open request either."""
    loaded_at: str = Field(json_schema_extra={"format": "date-time"})
    """Every pod has read its keys at this time or later."""


class Reported(Model):
    """What the status of a service and that of a gateway have alike."""

    phase: str | None = None
    message: str | None = None
    """What it is doing or waiting for, or what is wrong and how to mend it."""
    observed_generation: int | None = None
    """The generation of the spec that this status is about."""
    url: str | None = None
    """The base URL for OpenAI clients inside the cluster."""
    replicas: int | None = None
    """Pods that exist and are not stopping."""
    ready_replicas: int | None = None
    """Pods that get traffic."""
    ready: str | None = None
    """Pods that get traffic out of those that are wanted, such as 1/3."""
    selector: str | None = None
    """The label selector of the serving pods, for autoscalers."""

    @classmethod
    def read(cls, stored: object) -> Self:
        """Empty for a status that this release cannot read: another release wrote it, and it can be derived again."""
        try:
            return cls.model_validate(stored)
        except ValidationError:
            return cls()


class Status(Reported):
    phase: Phase | None = None
    """The state in one word. Failed and Degraded both need mending; when Degraded, some pod still serves."""
    download: Download | None = None
    """The progress of a download, while one runs."""
    resolved: ResolvedStatus | None = None
    """What the serving revision is made of; until one has served, the first candidate."""
    api_keys: ApiKeys | None = None
    """The keys in force, unless a pod that has keys does not report them."""
    canary: CanaryStatus | None = None
    """The canary, while there is one. The other counts of pods leave it out."""
    adapters: list[AdapterStatus] | None = None
    """How each of spec.adapters stands."""
    history: list[HistoryEntry] = Field([])
    """The last ten revisions, oldest first. Each is a pod template, a commit, generation settings and adapters."""
    conditions: list[Condition] = Field([], json_schema_extra=KEYED_BY_TYPE)
    """The state in detail."""
