"""Keeping a service from being opened to the world by an oversight.

A spec that asks for a NodePort or a LoadBalancer and says nothing of `auth` is refused, in the way that costs no caller
a request: a Service that is not exposed yet stays inside the cluster, and pods that have keys keep them. One that
already runs exposed with no keys goes on. Its spec is refused too, unless it has run so since 0.1.0.
"""

from dataclasses import replace

from textgen_crds.core import SecretRef
from textgen_crds.manifest import ManifestError
from textgen_crds.spec import EXPOSED_WITHOUT_AUTH, Auth
from textgen_operator.observe.observed import Observed

UNPROTECTED = "Unprotected"
_FROM_BEFORE, _OPEN_REMOVED = "ExposedWithoutKeys", "OpenRemoved"


def guarded(observed: Observed) -> Observed:
    """Returns the observation with the `service` and `auth` that may be applied, and with the spec's refusal if any."""
    controls = observed.controls
    unprotected = why_unprotected(observed)
    if not controls.service.is_exposed or unprotected == _FROM_BEFORE:
        return observed
    if unprotected:
        return _refused(observed, "what runs stays open to anyone; service.type: ClusterIP closes it at once")
    if controls.auth:
        # The pods from before the keys would answer the world until they are replaced.
        return _inside(observed) if observed.lacking_keys and not observed.is_exposed else observed
    if not (keys := _deployed_keys(observed)):
        return _refused(_inside(observed), "the Service stays inside the cluster")
    # Not validated: where podTemplate brings the keys, their Secret has no name.
    keyed = observed.with_controls(auth=Auth(api_keys_secret_ref=SecretRef.model_construct(name=keys)))
    return _refused(keyed if observed.is_exposed else _inside(keyed), "the keys stay in force")


def why_unprotected(observed: Observed) -> str | None:
    """Returns the condition's reason if it is exposed with no keys, though the spec does not say that this is meant."""
    controls, status = observed.resource.controls, observed.resource.status
    if not controls or controls.auth or not controls.service.is_exposed or _deployed_keys(observed):
        return None
    # Status remembers it for a Service or a Deployment that was deleted, and is to be put back.
    if before := next((each for each in status.conditions if each.type == UNPROTECTED), None):
        return before.reason
    if not (observed.is_exposed and observed.deployment):
        return None
    return _OPEN_REMOVED if status.history else _FROM_BEFORE  # 0.1.0 wrote no history.


def _deployed_keys(observed: Observed) -> str | None:
    if observed.deployment:
        return observed.deployment.rollout.variant.keys
    return next((pod.variant.keys for pod in observed.pods if pod.variant and pod.variant.keys), None)


def _inside(observed: Observed) -> Observed:
    return observed.with_controls(service=observed.controls.service.model_copy(update={"type": "ClusterIP"}))


def _refused(observed: Observed, meanwhile: str) -> Observed:
    error = ManifestError(f"{EXPOSED_WITHOUT_AUTH}; until then {meanwhile}")
    return replace(observed, resource=replace(observed.resource, service=error))
