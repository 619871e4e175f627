"""From the spec to the pod template that should run: inspect, fit, fetch. Pure.

Until every step has passed, the template of the spec before stays, so its pods go on serving and scaling.
"""

from dataclasses import dataclass, replace

from textgen_crds.service import TextGenService
from textgen_crds.status import Phase, ResolvedStatus
from textgen_operator import names, steps
from textgen_operator.blueprint import Blueprint, blueprint
from textgen_operator.children.job import fetch_step, inspect_step
from textgen_operator.children.pod import pod_template
from textgen_operator.claims import is_lost, missing_claim, shared_claims, usable_name
from textgen_operator.diagnose import Finding, Severity
from textgen_operator.memory import KeptModel, KeptTemplate, model_key, template_key
from textgen_operator.objects import Kind, annotation
from textgen_operator.observed import Observed
from textgen_operator.serving import assess
from textgen_operator.steps import Waiting
from textgen_operator.store import ManagedClaim
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.config.fit.check import Fit, Verdict, check_fit
from textgen_runtime.config.resolve import Resolved
from textgen_runtime.protocol.weights import Inspection

_CLAIM_POLL_SECONDS = 10  # A user's claim has no label of ours, so we hear nothing when it comes.


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    resolved: Resolved
    model: KeptModel | None
    template: KeptTemplate | None
    waiting: Waiting | None = None
    """Why `template` is not that of the current spec."""
    claim: ManagedClaim | None = None
    fit: Fit | None = None


def target_of(observed: Observed, service: TextGenService, defaults: Defaults) -> Target:
    """Raises `SpecError`."""
    shared = shared_claims(observed)
    design = blueprint(service, None, defaults, shared)
    kept = KeptTemplate.read(annotation(observed.children.get(Kind.DEPLOYMENT), names.KEPT_TEMPLATE))
    target = Target(resolved=design.resolved, model=_kept_model(observed, model_key(service)), template=kept)
    if missing := missing_claim(observed, service):
        return replace(target, waiting=Waiting(finding=missing, again_in=_CLAIM_POLL_SECONDS))

    if target.model and target.model.key == model_key(service):
        inspection = target.model.inspection
    else:
        working = Finding(Phase.PENDING, "Inspecting", f"inspecting {service.spec.model.uri}")
        found = steps.run(observed, inspect_step(design), working)
        if isinstance(found, Waiting):
            return replace(target, waiting=found)
        inspection = found

    design = blueprint(service, inspection, defaults, shared)
    if managed := design.store.managed:
        name = usable_name(observed, managed.name, kept.claim if kept else None)
        design = replace(design, store=design.store.on_claim(name))
    fit = check_fit(design.resolved, inspection, observed.device_memory)
    target = replace(
        target, resolved=design.resolved, model=KeptModel(key=model_key(service), inspection=inspection), fit=fit
    )
    if kept and _still_stands(kept, observed, design):
        return replace(target, claim=kept.claim)
    if fit.verdict is Verdict.REFUSED:
        return replace(
            target, waiting=Waiting(finding=Finding(Phase.PENDING, fit.reason, fit.message, Severity.FAILED))
        )

    fresh = _fresh_template(design, inspection)
    target = replace(target, claim=fresh.claim)
    if design.store.shared and (kept is None or kept.store != fresh.store):
        working = Finding(Phase.FETCHING, "Downloading", "downloading the model")
        if isinstance(fetched := steps.run(observed, fetch_step(design), working), Waiting):
            return replace(target, waiting=fetched)
    return replace(target, template=kept if kept and (kept.key, kept.label) == (fresh.key, fresh.label) else fresh)


def _kept_model(observed: Observed, key: str) -> KeptModel | None:
    """The one with this key if a child has it, or else the last model's, to which the user may return."""
    places = (
        (Kind.CONFIG_MAP, names.KEPT_MODEL),
        (Kind.DEPLOYMENT, names.KEPT_MODEL),
        (Kind.DEPLOYMENT, names.EARLIER_MODEL),
    )
    kept = [model for kind, name in places if (model := KeptModel.read(annotation(observed.children.get(kind), name)))]
    return max(kept, key=lambda model: model.key == key, default=None)


def _still_stands(kept: KeptTemplate, observed: Observed, design: Blueprint) -> bool:
    """While its spec is unchanged, unless it fails and has never served: then new defaults may be the remedy."""
    if kept.key != template_key(design.resolved.service, design.revision):
        return False
    if kept.claim and is_lost(observed, kept.claim):
        return False
    return kept.has_served or assess(observed, design.resolved, kept).finding.severity is not Severity.FAILED


def _fresh_template(design: Blueprint, inspection: Inspection) -> KeptTemplate:
    resolved = design.resolved
    return KeptTemplate(
        key=template_key(resolved.service, design.revision),
        template=pod_template(design),
        claim=design.store.managed,
        store=f"{design.store.volume.claim or ''}:{design.store.weights}",
        resolved=ResolvedStatus(
            revision=inspection.revision,
            weight_bytes=inspection.weight_bytes,
            total_bytes=inspection.total_bytes,
            engine_image=resolved.engine_image,
            runtime_image=resolved.runtime_image,
        ),
    )
