"""What the operator and a pod's runtime tell each other.

A pod outlives operator upgrades, so the two ends may be different releases. Each format therefore has a version, and
configuration is written without the fields that were never set: an older runtime meets a newer field only when a user
asked for it, and then says that it cannot honour it.
"""

import hashlib
from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import ConfigDict, Field, ValidationError

from textgen_crds.base import Model
from textgen_crds.serving import Generation, Guided, Limits, Warmup
from textgen_runtime.models.profile import Task
from textgen_runtime.protocol.adapters import AdapterReport, PinnedAdapter
from textgen_runtime.protocol.group import GroupStatus

API_PORT = 8000
ADMIN_PORT = 9090

# How long a stopping runtime still takes requests, while the cluster takes it out of the Service.
LINGER_SECONDS = 5
# How long its requests then have to finish, unless rollout.drainSeconds says otherwise.
DRAIN_SECONDS = 570

# The file, beside the live config, that holds the pod's `service_identity`.
IDENTITY_FILE = "service"


class Config(Model):
    version: Literal[1] = 1

    def dump(self) -> str:
        return self.model_copy(update={"version": self.version}).model_dump_json(exclude_unset=True, exclude_none=True)


class ServerConfig(Config):
    """Settings that are tied to one engine process, and so live in the pod template."""

    engine: str
    engine_url: str
    served_name: str
    model_id: str
    """The model's public name, such as org/name. SGLang's client picks its chat template by it."""
    weights_dir: str | None = None
    """Where the tokenizer's files are, if the front can see them."""
    tool_parser: bool | None = None
    """Whether the engine was given a tool-call parser; unknown for an engine that we did not start."""
    task: Task = "generate"
    images: bool | None = None
    """Whether the model takes images; unknown for an engine that we did not start."""
    warmup: Warmup = Warmup()
    drain_seconds: int = DRAIN_SECONDS
    hang_seconds: float = 90
    """How long the engine may owe work and show no progress."""
    adapters_dir: str | None = None
    """Where adapters are delivered, if the engine was started to take them."""

    @property
    def engine_is_ours(self) -> bool:
        """We started it, on weights that we fetched."""
        return self.weights_dir is not None


class LiveConfig(Config):
    """Settings that reach a running pod."""

    generation: Generation = Generation()
    guided: Guided = Guided()
    limits: Limits = Limits()
    adapters: list[PinnedAdapter] = Field([])
    fallback_adapters: list[PinnedAdapter] = Field([])
    """The earlier weights of adapters that are being replaced. They answer wherever the new ones are not warm."""
    cors_origins: list[str] = Field([])
    closed: bool = False
    """The pod lacks the keys that the spec asks for, and so lets no one in."""


def is_closed(dumped: str) -> bool:
    try:
        return LiveConfig.model_validate_json(dumped).closed
    except ValidationError:
        return False


def last_good_name(live_file: str) -> str:
    """Names the file, beside a live config that is on trial, whose settings a starting pod falls back on."""
    return f"last-good-{live_file}"


def service_identity(namespace: str, name: str) -> str:
    """Tells a service's pods from any other that comes to have one of their addresses."""
    return f"{namespace}/{name}"


def digest(dumped: str) -> str:
    """Names one text of a live config, so that the operator can tell which one a pod has read."""
    return hashlib.sha256(dumped.encode()).hexdigest()[:16]


class State(StrEnum):
    STARTING = "Starting"
    WARMING = "Warming"
    READY = "Ready"
    FAILED = "Failed"
    DRAINING = "Draining"


# The reasons for a problem that the operator acts on. It only passes the others on.
CONFIG_REJECTED, PROBE_FAILED, ENGINE_HUNG = "ConfigRejected", "ProbeFailed", "EngineHung"


class Problem(Model):
    model_config = ConfigDict(extra="ignore")

    reason: str
    """ConfigRejected, ProbeFailed, WarmupFailed, WarmupTimedOut, WrongEngine or EngineHung."""
    message: str


class RuntimeStatus(Model):
    """The body of /status."""

    model_config = ConfigDict(extra="ignore")

    version: Literal[1] = 1
    state: State
    service: str | None = None
    """The `service_identity` of the pod's service, if it has been told."""
    problem: Problem | None = None
    """Why the state is Failed."""
    config_digest: str | None = None
    """The live config in use."""
    rejected_digest: str | None = None
    """A newer live config that could not be used."""
    rejection: str | None = None
    context_length: int | None = None
    """The most tokens that the engine takes in prompt and reply together."""
    in_flight: int = 0
    queued: int = 0
    unknown_keys: int = 0
    """Grows when an unknown API key is first seen. The operator then has the kubelet read the Secret again."""
    has_keys: bool | None = None
    """Whether the Secret gave any key; unknown without `auth`."""
    key_names: list[str] | None = None
    """The Secret's entries that the pod accepts. The requests of any other have been ended."""
    keys_changed_at: datetime | None = None
    """When the pod last saw the keys change, or else first read them."""
    group: GroupStatus | None = None
    """From rank 0 of a replica that spans nodes."""
    adapters: list[str] = Field([])
    """The names of the adapters that it has warmed, and answers for."""
    adapter_reports: list[AdapterReport] = Field([])
    closed: bool = False
