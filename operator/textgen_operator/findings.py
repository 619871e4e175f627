"""Findings: the words in which the diagnosis, the plan and status all say how something stands."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from textgen_crds.status import Download, Phase


class Severity(IntEnum):
    NORMAL = 0
    HELD_UP = 1
    """It may pass by itself."""
    FAILED = 2
    """Someone has to act."""


@dataclass(frozen=True, slots=True)
class Finding:
    phase: Phase
    """The step that it is about."""
    reason: str
    message: str
    severity: Severity = Severity.NORMAL
    download: Download | None = None
    logs: str | None = None
    """The command that tells more, for as long as the pod is there."""
    suggests_giving_way: bool = False
    """Its remedy is that an old pod give up its device first."""

    @property
    def message_with_logs(self) -> str:
        return f"{self.message}: see {self.logs}" if self.logs else self.message


SERVING = Finding(Phase.READY, "Serving", "")
STARTING_POD = Finding(Phase.PENDING, "StartingPod", "waiting for the pod to start")
MAKING_ROOM, WAITING_FOR_DEVICE = "MakingRoom", "WaitingForDevice"
EVICTED, REFUSED_BY_NODE = "Evicted", "RefusedByNode"


def worst(findings: Iterable[Finding], default: Finding) -> Finding:
    """Returns the most severe, and among equals the one that is furthest behind."""
    return max(findings, key=lambda each: (each.severity, -list(Phase).index(each.phase)), default=default)


def no_api_keys(secret: str | None) -> Finding:
    remedy = "create it with a key, or mend auth.apiKeysSecretRef"
    message = f"the Secret {secret} is missing or empty, so every request gets a 401: {remedy}"
    return Finding(Phase.READY, "NoApiKeys", message, Severity.FAILED)


@dataclass(frozen=True, slots=True, kw_only=True)
class Diagnosis:
    """The findings about single objects, each by that object's name. A plan weighs them and never words them."""

    pods: Mapping[str, Finding] = field(default_factory=dict)
    """A Job's pod has none while all goes well."""
    rejections: Mapping[str, Finding] = field(default_factory=dict)
    """Of the Jobs and ReplicaSets whose pods the API server refuses."""
    claims: Mapping[str, Finding] = field(default_factory=dict)
    """Of the claims that get no volume."""
