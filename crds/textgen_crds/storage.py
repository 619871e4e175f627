"""spec.storage: where downloaded weights are kept."""

from typing import Literal, Self

from pydantic import Field, model_validator

from textgen_crds.base import Model, cel
from textgen_crds.core import ObjectName
from textgen_crds.quantity import Quantity

_VOLUME_ONLY = "storageClassName, accessMode, claimName and retain apply only to type Volume"
_CLAIM_IS_GIVEN = "size, storageClassName, accessMode and retain do not apply to the existing claim in claimName"
_NODE_CACHE_SIZE = "size does not apply to type NodeCache"
_ONLY_SHARED = "keepUnusedDays applies only to type NodeCache and to a claimName: other stores hold one model"
_NOT_KEPT = "compileCache needs type Volume or NodeCache: an Ephemeral store goes with its pod"


class Storage(Model):
    model_config = cel(
        {
            "has(self.type) && self.type == 'Volume' || !has(self.storageClassName) && !has(self.accessMode)"
            " && !has(self.claimName) && !(has(self.retain) && self.retain)": _VOLUME_ONLY,
            "!has(self.claimName) || !has(self.size) && !has(self.storageClassName) && !has(self.accessMode)"
            " && !(has(self.retain) && self.retain)": _CLAIM_IS_GIVEN,
            "!has(self.type) || self.type != 'NodeCache' || !has(self.size)": _NODE_CACHE_SIZE,
            "!has(self.keepUnusedDays) || has(self.claimName) || has(self.type) && self.type == 'NodeCache'": (
                _ONLY_SHARED
            ),
            "!has(self.compileCache) || !self.compileCache || has(self.type) && self.type != 'Ephemeral'": _NOT_KEPT,
        }
    )

    type: Literal["Ephemeral", "Volume", "NodeCache"] = "Ephemeral"
    """Ephemeral: each pod downloads for itself. Volume: a PersistentVolumeClaim. NodeCache: a folder on each node."""
    size: Quantity | None = None
    """Room for the model; its size with headroom if unset. For a Volume, another size means a new claim."""
    storage_class_name: ObjectName | None = None
    """The class of the claim; the cluster's default if unset."""
    access_mode: Literal["ReadWriteOnce", "ReadWriteMany"] | None = None
    """ReadWriteOnce, as if unset, keeps replicas on one node. ReadWriteMany downloads before any device is taken."""
    claim_name: ObjectName | None = None
    """An existing claim, which many services may share, in place of one that the operator makes."""
    retain: bool = False
    """Keep the claim when the service is deleted or moves to another model."""
    keep_unused_days: int | None = Field(None, ge=1, le=3650)
    """Remove any model from the node caches or from claimName that no pod has used for so many days; never if unset."""
    compile_cache: bool | None = None
    """Keep what vLLM or SGLang compiles, so that later pods start sooner. If unset: on, but off with claimName."""

    @model_validator(mode="after")
    def _fits_type(self) -> Self:
        describes_claim = self.storage_class_name or self.access_mode or self.retain
        if self.type != "Volume" and (describes_claim or self.claim_name):
            raise ValueError(_VOLUME_ONLY)
        if self.claim_name and (describes_claim or self.size):
            raise ValueError(_CLAIM_IS_GIVEN)
        if self.type == "NodeCache" and self.size:
            raise ValueError(_NODE_CACHE_SIZE)
        if self.keep_unused_days and not (self.claim_name or self.type == "NodeCache"):
            raise ValueError(_ONLY_SHARED)
        if self.compile_cache and self.type == "Ephemeral":
            raise ValueError(_NOT_KEPT)
        return self
