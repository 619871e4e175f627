"""Kubernetes objects as they are sent and received: plain JSON, since server-side apply takes exactly what we say."""

import hashlib
import json
from enum import Enum
from typing import Any, NamedTuple

from textgen_crds import gateway, service

Manifest = dict[str, Any]


class Kind(Enum):
    TEXTGEN_SERVICE = (service.API_VERSION, service.KIND, service.PLURAL)
    TEXTGEN_GATEWAY = (service.API_VERSION, gateway.KIND, gateway.PLURAL)
    CONFIG_MAP = ("v1", "ConfigMap", "configmaps")
    SERVICE = ("v1", "Service", "services")
    DEPLOYMENT = ("apps/v1", "Deployment", "deployments")
    REPLICA_SET = ("apps/v1", "ReplicaSet", "replicasets")
    STATEFUL_SET = ("apps/v1", "StatefulSet", "statefulsets")
    CONTROLLER_REVISION = ("apps/v1", "ControllerRevision", "controllerrevisions")
    DISRUPTION_BUDGET = ("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
    NETWORK_POLICY = ("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
    CLAIM = ("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
    JOB = ("batch/v1", "Job", "jobs")
    POD = ("v1", "Pod", "pods")
    EVENT = ("v1", "Event", "events")
    LEASE = ("coordination.k8s.io/v1", "Lease", "leases")

    def __init__(self, api_version: str, title: str, plural: str) -> None:
        self.api_version = api_version
        self.title = title
        self.plural = plural

    @property
    def header(self) -> Manifest:
        return {"apiVersion": self.api_version, "kind": self.title}

    @classmethod
    def of(cls, manifest: Manifest) -> "Kind":
        return _BY_TITLE[manifest["kind"]]


_BY_TITLE = {kind.title: kind for kind in Kind}


class Ref(NamedTuple):
    """Names one object of a namespace."""

    kind: Kind
    name: str

    @classmethod
    def to(cls, manifest: Manifest) -> "Ref":
        return cls(Kind.of(manifest), name_of(manifest))

    def __str__(self) -> str:
        return f"{self.kind.title} {self.name}"


def name_of(manifest: Manifest) -> str:
    return str(manifest["metadata"]["name"])


def annotation(manifest: Manifest | None, key: str) -> str | None:
    value: str | None = manifest["metadata"].get("annotations", {}).get(key) if manifest else None
    return value


def condition(manifest: Manifest, type_: str) -> Manifest:
    """Returns the object's condition of this type, or an empty one."""
    conditions: list[Manifest] = manifest.get("status", {}).get("conditions") or []
    return next((entry for entry in conditions if entry["type"] == type_), {})


def named(entries: list[Manifest], name: str) -> Manifest:
    """Returns the container or volume of this name, or an empty one."""
    return next((entry for entry in entries if entry["name"] == name), {})


def is_deleting(manifest: Manifest) -> bool:
    return "deletionTimestamp" in manifest["metadata"]


def short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]
