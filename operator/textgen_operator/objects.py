"""Kubernetes objects as this operator handles them: plain JSON, since server-side apply takes exactly what we say."""

import hashlib
import json
from enum import Enum
from typing import Any

from textgen_crds import service

Manifest = dict[str, Any]


class Kind(Enum):
    TEXTGEN_SERVICE = (service.API_VERSION, service.KIND, service.PLURAL)
    CONFIG_MAP = ("v1", "ConfigMap", "configmaps")
    SERVICE = ("v1", "Service", "services")
    DEPLOYMENT = ("apps/v1", "Deployment", "deployments")
    DISRUPTION_BUDGET = ("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
    NETWORK_POLICY = ("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
    CLAIM = ("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
    JOB = ("batch/v1", "Job", "jobs")
    POD = ("v1", "Pod", "pods")
    EVENT = ("v1", "Event", "events")

    def __init__(self, api_version: str, title: str, plural: str) -> None:
        self.api_version = api_version
        self.title = title
        self.plural = plural

    @property
    def header(self) -> Manifest:
        return {"apiVersion": self.api_version, "kind": self.title}

    @classmethod
    def of(cls, manifest: Manifest) -> "Kind":
        return next(kind for kind in cls if kind.title == manifest["kind"])


def name_of(manifest: Manifest) -> str:
    return str(manifest["metadata"]["name"])


def annotation(manifest: Manifest | None, key: str) -> str | None:
    value: str | None = manifest["metadata"].get("annotations", {}).get(key) if manifest else None
    return value


def condition(manifest: Manifest, type_: str) -> Manifest:
    """Empty if the object has no such condition."""
    conditions: list[Manifest] = manifest.get("status", {}).get("conditions") or []
    return next((entry for entry in conditions if entry["type"] == type_), {})


def is_deleting(manifest: Manifest) -> bool:
    return "deletionTimestamp" in manifest["metadata"]


def is_controlled_by(manifest: Manifest, uid: str | None) -> bool:
    owners = manifest["metadata"].get("ownerReferences", [])
    return any(owner["uid"] == uid and owner.get("controller") for owner in owners)


def is_child_of_namesake(manifest: Manifest, name: str) -> bool:
    owners = manifest["metadata"].get("ownerReferences", [])
    return any((owner["kind"], owner["name"]) == (service.KIND, name) for owner in owners)


def short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]
