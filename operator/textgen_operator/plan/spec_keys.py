"""The hashes by which a stored model and a stored pod template are matched to a spec.

Each covers only what the user wrote, so that new defaults match too. Changing how one is computed restarts every model.
"""

from textgen_crds.service import TextGenService
from textgen_operator.kube import names
from textgen_operator.kube.objects import short_hash
from textgen_operator.observe.revisions import Revision
from textgen_operator.observe.shape import variant_of
from textgen_runtime.config.resolve import weights_request
from textgen_runtime.protocol.weights import WeightsFormat, claim_of

# What is no part of a revision's template. A new field replaces the pods unless it is added here.
_OUTSIDE_TEMPLATE = {
    *("auth", "autoscaling", "child_metadata", "generation", "guided", "limits", "replicas", "rollout", "routing"),
    "service",
    "adapters",  # `Pods.adapters` says which of them a template supports.
}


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


def profile_key(service: TextGenService) -> str:
    """The runtime's image makes the profile, and that of 0.1.0 makes none."""
    return short_hash([service.spec.model.chat_template, service.spec.runtime.image])


def template_key(service: TextGenService, commit: str, restart: str | None, secret: str | None = None) -> str:
    """`secret` is for the keys of 0.1.0, whose templates held `auth`."""
    written = service.spec.model_dump(mode="json", exclude_unset=True, exclude=_OUTSIDE_TEMPLATE)
    for field in ("retain", "keepUnusedDays"):
        written.get("storage", {}).pop(field, None)
    written |= service.spec.rollout.model_dump(exclude_unset=True, include={"drain_seconds"})
    if secret:
        written["auth"] = {"apiKeysSecretRef": {"name": secret}}
    return short_hash([written, commit, restart])


def has_pods_of(revision: Revision, service: TextGenService) -> bool:
    """Whether the revision's template was built from this spec, under whichever keys and restart annotation."""
    pods = revision.pods
    secrets = {variant_of(pods.template).keys, service.spec.keys_secret}
    return any(pods.key == template_key(service, revision.commit, pods.restart, secret) for secret in secrets)
