"""spec.autoscaling and spec.routing: how many replicas run, and which of them gets a request."""

from typing import Literal, Self

from pydantic import Field, model_validator

from textgen_crds.base import Model, cel

_HAS_AN_AIM = "set maxReplicas to scale with the load, zeroAfterSeconds to sleep without it, or both"


class Autoscaling(Model):
    model_config = cel({"has(self.maxReplicas) || has(self.zeroAfterSeconds)": _HAS_AN_AIM})

    max_replicas: int | None = Field(None, ge=1, le=1000)
    """The most replicas under load. If it is unset or not above replicas, load adds none."""
    target_concurrency: int | None = Field(None, ge=1, le=65536)
    """Working and waiting requests for each replica. If unset, 32 or limits.maxConcurrency, whichever is less."""
    scale_down_seconds: int = Field(300, ge=0, le=86400)
    """How long the load must have stayed low, and the newest replica been ready, before a replica goes."""
    zero_after_seconds: int | None = Field(None, ge=1, le=31 * 86400)
    """After so long without a request the service sleeps, with no pod, until one wakes it. It never sleeps if unset."""

    @model_validator(mode="after")
    def _has_an_aim(self) -> Self:
        if self.max_replicas is None and self.zero_after_seconds is None:
            raise ValueError(_HAS_AN_AIM)
        return self


class Routing(Model):
    policy: Literal["prefix", "leastLoad"] = "prefix"
    """prefix keeps requests that begin alike on one replica, for its cache. leastLoad picks the least busy one."""
    replicas: int = Field(2, ge=1, le=100)
    """How many routers run."""
