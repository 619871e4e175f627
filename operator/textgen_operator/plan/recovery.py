"""Beginning a history from the Deployment's copy of its revision.

That copy is all that 0.1.0 stored, and all that is left when the ControllerRevisions were deleted or not restored.
"""

import copy

from textgen_crds.status import ResolvedStatus, RevisionState
from textgen_operator.kube import names
from textgen_operator.kube.objects import Manifest, named
from textgen_operator.observe.children import Deployment
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.revisions import Content, PinnedModel, Pods, Record, Settings
from textgen_operator.observe.shape import variant_of
from textgen_operator.plan.history import History
from textgen_runtime.protocol.pod import last_good_name


def recovered_history(observed: Observed) -> History:
    history = History.of(observed.resource.metadata.name, observed.revisions)
    if not (deployment := observed.deployment):
        return history
    pods = deployment.pods
    if history.with_template(pods.label) and (history.serving or not pods.has_served):
        return history

    restart = history.restart or pods.restart
    if not history.serving and not pods.has_served and deployment.earlier_template:
        earlier = _earlier(observed, deployment, deployment.earlier_template)
        history = history.added(earlier, Record(state=RevisionState.SERVING, restart=earlier.pods.restart))
    content = Content(
        model=deployment.model,
        pods=Pods.model_validate(pods.model_dump()),
        settings=_settings(observed, deployment.rollout.variant.live_file),
    )
    state = RevisionState.SERVING if pods.has_served else RevisionState.CANDIDATE
    return history.added(content, Record(state=state, fetched=True, restart=restart))


def _earlier(observed: Observed, deployment: Deployment, live_template: Manifest) -> Content:
    """Returns the revision that an unfinished rollout is replacing. No spec matches it, but it can come back."""
    template = copy.deepcopy(live_template)
    del template["metadata"]["labels"]["pod-template-hash"]
    model, containers = deployment.earlier_model or deployment.model, template["spec"]["containers"]
    images = (named(containers, name)["image"] for name in (names.ENGINE, names.RUNTIME))
    pods = Pods(key="", template=template, resolved=resolved_status(model, *images))
    return Content(model=model, pods=pods, settings=_settings(observed, variant_of(template).live_file))


def resolved_status(model: PinnedModel, engine_image: str, runtime_image: str) -> ResolvedStatus:
    return ResolvedStatus(
        revision=model.inspection.revision,
        weight_bytes=model.inspection.weight_bytes,
        total_bytes=model.inspection.total_bytes,
        engine_image=engine_image,
        runtime_image=runtime_image,
    )


def _settings(observed: Observed, live_file: str) -> Settings:
    files = observed.live_files
    if stored := Settings.read(files.get(last_good_name(live_file)) or files.get(live_file)):
        return stored
    service = observed.resource.service
    return Settings() if isinstance(service, Exception) else Settings.of(service.spec)
