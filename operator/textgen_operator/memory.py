"""The two things that the operator remembers, in annotations of its children.

The model's inspection, so that a branch that moves on the hub changes no pod. Both the ConfigMap and the Deployment
hold it, so either may be deleted. The Deployment also holds an earlier model's for as long as that has pods, since the
user may yet return to it.

The pod template, so that a new release of the operator, with another image or other defaults, restarts no model. It is
kept as we applied it, not read back from the Deployment, so that an edit by hand is still repaired.

Each is stored with a key made of only what the user wrote. Changing how a key is computed restarts every model.
"""

from datetime import datetime
from typing import Literal, Self

from pydantic import ConfigDict, ValidationError

from textgen_crds.base import Model
from textgen_crds.service import TextGenService
from textgen_crds.status import ResolvedStatus
from textgen_operator import names
from textgen_operator.objects import Manifest, short_hash
from textgen_operator.store import ManagedClaim
from textgen_runtime.config.resolve import weights_request
from textgen_runtime.protocol.weights import Inspection, WeightsFormat, claim_of

# What does not shape a pod. Listed this way round, a new field replaces the pods unless it is added here.
_LIVE_SECTIONS = {"replicas", "generation", "guided", "limits", "service", "rollout"}


class _Kept(Model):
    model_config = ConfigDict(extra="ignore")

    version: Literal[1] = 1
    key: str

    @classmethod
    def read(cls, text: str | None) -> Self | None:
        try:
            return cls.model_validate_json(text or "")
        except ValidationError:
            return None

    def dump(self) -> str:
        return self.model_dump_json(exclude_none=True)


class KeptModel(_Kept):
    inspection: Inspection


class KeptTemplate(_Kept):
    template: Manifest
    resolved: ResolvedStatus
    claim: ManagedClaim | None = None
    store: str = ""
    """Names the volume and the folder of the weights."""
    has_served: bool = False
    gives_way: bool = False
    """An old pod may stop before one of this template is ready."""
    freed_at: datetime | None = None
    """When the last pod that gave way was seen to be gone."""

    @property
    def label(self) -> str:
        return str(self.template["metadata"]["labels"][names.TEMPLATE_LABEL])


def model_key(service: TextGenService) -> str:
    model = service.spec.model
    key = [model.uri, model.revision, model.endpoint, model.trust_remote_code]
    # The format decides which files count, and whether they are converted.
    if (layout := weights_request(service).format) is not WeightsFormat.HUGGINGFACE:
        key.append(layout.value)
    # A claim has no revision with which to ask for its newer files.
    if claim_of(model.uri) and (restart := service.metadata.annotations.get(names.RESTART)):
        key.append(restart)
    return short_hash(key)


def template_key(service: TextGenService, revision: str) -> str:
    written = service.spec.model_dump(mode="json", exclude_unset=True, exclude=_LIVE_SECTIONS)
    written.get("storage", {}).pop("retain", None)
    written |= service.spec.rollout.model_dump(exclude_unset=True, include={"drain_seconds"})
    return short_hash([written, revision, service.metadata.annotations.get(names.RESTART)])
