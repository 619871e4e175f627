"""What each wake of a sleeping service costs, beyond the engine's start."""

from textgen_crds.quantity import format_bytes
from textgen_crds.spec import Spec
from textgen_runtime.protocol.weights import Inspection, claim_of

_REMEDY = "storage.type Volume or NodeCache would keep it"


def ephemeral_wake_cost(uri: str, inspection: Inspection | None) -> str | None:
    """Returns the cost where the weights go with the pod, or `None` if the engine reads them in place."""
    if not claim_of(uri):
        size = f"'s {format_bytes(inspection.total_bytes)}" if inspection else ""
        return f"each wake downloads the model{size} again: {_REMEDY}"
    if inspection and inspection.converted_bytes:
        return f"each wake converts the model's {format_bytes(inspection.converted_bytes)} again: {_REMEDY}"
    return None


def wake_cost(spec: Spec, inspection: Inspection | None) -> str | None:
    sleeps = spec.autoscaling and spec.autoscaling.zero_after_seconds
    return ephemeral_wake_cost(spec.model.uri, inspection) if sleeps and spec.storage.type == "Ephemeral" else None
