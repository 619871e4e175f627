"""From the spec to the revision that it asks for: inspect, fit, and fill a shared volume."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from textgen_crds.manifest import ManifestError
from textgen_crds.service import TextGenService
from textgen_crds.status import Phase, RevisionState
from textgen_operator.children.blueprint import Blueprint, blueprint
from textgen_operator.children.job import Step, fetch_step, inspect_step
from textgen_operator.children.pod import pod_template
from textgen_operator.findings import Diagnosis, Finding, Severity
from textgen_operator.kube import names
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.revisions import Content, PinnedModel, Pods, Revision, Settings
from textgen_operator.plan import jobs
from textgen_operator.plan.adapters import Accepted, Inspected, accept, with_support
from textgen_operator.plan.claims import CLAIM_POLL_SECONDS, has_lost_claim, missing_claim, unshared_claim, usable_name
from textgen_operator.plan.history import History
from textgen_operator.plan.jobs import Work
from textgen_operator.plan.recovery import resolved_status
from textgen_operator.plan.spec_keys import has_pods_of, model_key, profile_key, template_key
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.config.errors import SpecError
from textgen_runtime.config.fit.check import Fit, Verdict, check_fit
from textgen_runtime.protocol.weights import claim_of

_DOWNLOADING = Finding(Phase.FETCHING, "Downloading", "downloading the model")


@dataclass(frozen=True, slots=True, kw_only=True)
class Proposal:
    history: History
    """With the spec's revision as the serving one or the candidate, unless `work` has a finding."""
    work: Work = field(default_factory=Work)
    """What stands between the spec and a revision that could be deployed."""
    fit: Fit | None = None
    refused_adapters: Mapping[str, Finding] = field(default_factory=dict)


def propose(
    observed: Observed, diagnosis: Diagnosis, history: History, adapters: Inspected, defaults: Defaults
) -> Proposal:
    service = observed.resource.service
    if isinstance(service, ManifestError):
        return _blocked(history, Work(finding=invalid_spec(service)))
    try:
        return _propose(observed, diagnosis, history, _remembering_restart(service, history), adapters, defaults)
    except SpecError as error:
        # The error may rest on the inspection, which would otherwise be run again and again.
        return _blocked(history, Work(finding=invalid_spec(error), keep=jobs.unspent(observed)))


def invalid_spec(error: ManifestError | SpecError) -> Finding:
    return Finding(Phase.PENDING, "InvalidSpec", str(error), Severity.FAILED)


def _propose(
    observed: Observed,
    diagnosis: Diagnosis,
    history: History,
    service: TextGenService,
    inspected: Inspected,
    defaults: Defaults,
) -> Proposal:
    design = blueprint(service, None, defaults, observed.shared_claims)
    if missing := missing_claim(observed) or unshared_claim(observed, service.spec.accelerator.nodes):
        return _blocked(history, Work(finding=missing, again_in=CLAIM_POLL_SECONDS))

    standing, inspecting = _standing(observed, history, service), Work()
    if standing and inspected.awaited:
        return Proposal(history=history, work=Work(finding=inspected.awaited))
    if standing:
        adapters = accept(observed, history, inspected, service.spec, standing.content.model)
        standing = _standing(observed, history, service, adapters)
    model = standing.content.model if standing else _known_model(observed, history, service)
    if not model or (not standing and model.profile_key != profile_key(service)):
        working = Finding(Phase.PENDING, "Inspecting", f"inspecting {service.spec.model.uri}")
        inspecting = jobs.run(observed, diagnosis, _inspect_step(design, model), working)
        if not inspecting.inspection:
            return _blocked(history, inspecting)
        model = PinnedModel(key=model_key(service), inspection=inspecting.inspection, profile_key=profile_key(service))
    if inspected.awaited:
        return _blocked(history, replace(inspecting, finding=inspected.awaited))

    adapters = accept(observed, history, inspected, service.spec, model)
    support = standing.pods.adapters if standing else adapters.wanted
    design = blueprint(service, model.inspection, defaults, observed.shared_claims, support)
    if managed := design.store.managed:
        claim = standing.pods.claim if standing else None
        name = claim.name if claim else usable_name(observed, history, managed.name)
        design = replace(design, store=design.store.on_claim(name))
    fit = check_fit(design.resolved, model.inspection, observed.device_memory)
    if fit.verdict is Verdict.REFUSED and not standing:
        misfit = Finding(Phase.PENDING, fit.reason, fit.message, Severity.FAILED)
        return replace(_blocked(history, replace(inspecting, finding=misfit)), fit=fit)

    pods = standing.pods if standing else _pods(design, model)
    content = Content(model=model, pods=pods, settings=Settings.of(service.spec, adapters.pins))
    history = history.proposing(content, service.metadata.annotations.get(names.RESTART))
    return replace(_fetching(observed, diagnosis, history, design), fit=fit, refused_adapters=adapters.refusals)


def _inspect_step(design: Blueprint, known: PinnedModel | None) -> Step:
    """A model that is known is inspected again only for its profile, and keeps its commit."""
    request = design.resolved.request.with_template(design.resolved.chat_template)
    if known and claim_of(request.uri):
        request = request.model_copy(update={"expected_revision": known.inspection.revision})
    elif known:
        request = request.pinned(known.inspection.revision)
    return inspect_step(replace(design, resolved=replace(design.resolved, request=request)))


def _blocked(history: History, work: Work) -> Proposal:
    """Withdraws the candidate, unless it is all there is, or was given up and must not return when the block ends."""
    stays = not history.serving or (history.candidate and history.candidate.record.failure)
    return Proposal(history=history if stays else history.without_candidate(), work=work)


def _remembering_restart(service: TextGenService, history: History) -> TextGenService:
    """Removing the restart annotation is no change, so its last value stands in."""
    if names.RESTART in service.metadata.annotations or history.restart is None:
        return service
    annotations = service.metadata.annotations | {names.RESTART: history.restart}
    return service.model_copy(update={"metadata": service.metadata.model_copy(update={"annotations": annotations})})


def _standing(
    observed: Observed, history: History, service: TextGenService, adapters: Accepted | None = None
) -> Revision | None:
    """Returns the revision whose template goes on standing for the spec, or `None` if one is to be built."""
    serving, candidate = (
        each if each and has_pods_of(each, service) and not has_lost_claim(observed, each) else None
        for each in (history.serving, history.candidate)
    )
    if adapters:
        serving, candidate = with_support(observed, adapters, serving, candidate)
    if (restart := service.metadata.annotations.get(names.RESTART)) != history.restart:
        return serving if serving and serving.pods.restart == restart else None
    if not candidate or (serving and serving.label == candidate.label):
        return serving
    reported = {(entry.number, entry.state) for entry in observed.resource.status.history}
    if not candidate.record.failure and (candidate.number, RevisionState.FAILED) not in reported:
        return candidate
    if serving and names.RESTART not in observed.resource.metadata.annotations:
        return serving  # A restart that fails is taken back with its annotation.
    # New defaults may be the remedy. But one that was given up may cost an outage, so an upgrade does not retry it.
    return candidate if candidate.record.failure else None


def _known_model(observed: Observed, history: History, service: TextGenService) -> PinnedModel | None:
    """An earlier spec gets the commit that it had, and a new spec the commit that its model last had."""
    newest_first = history.revisions[::-1]
    models = [each.content.model for each in newest_first if has_pods_of(each, service)]
    models += [each.content.model for each in newest_first]
    models += filter(None, [observed.inspected, observed.deployment.earlier_model if observed.deployment else None])
    key, profile = model_key(service), profile_key(service)
    models = [model for model in models if model.key == key]
    at_that_commit = [model for model in models if model.inspection.revision == models[0].inspection.revision]
    profiled = [model for model in at_that_commit if model.profile_key == profile]
    return next(iter(profiled or at_that_commit), None)


def _pods(design: Blueprint, model: PinnedModel) -> Pods:
    resolved, service = design.resolved, design.resolved.service
    return Pods(
        key=template_key(service, design.commit, service.metadata.annotations.get(names.RESTART)),
        template=pod_template(design),
        claim=design.store.managed,
        adapters=resolved.adapters,
        store=f"{design.store.volume.claim or ''}:{design.store.weights}",
        resolved=resolved_status(model, resolved.engine_image, resolved.runtime_image),
    )


def _fetching(observed: Observed, diagnosis: Diagnosis, history: History, design: Blueprint) -> Proposal:
    """A Job fills a shared volume, so that no device waits for the download."""
    candidate = history.candidate
    if not candidate or not design.store.shared or candidate.record.fetched:
        return Proposal(history=history)
    in_use = (history.serving, observed.deployment)
    if all(each.pods.store != candidate.pods.store for each in in_use if each):
        work = jobs.run(observed, diagnosis, fetch_step(design), _DOWNLOADING)
        if work.finding:
            return Proposal(history=history, work=work)
    return Proposal(history=history.updated(candidate.recording(fetched=True)))
