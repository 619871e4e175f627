"""What to write, given what was observed. Pure: no I/O, no clock, and no memory of the plan before."""

from dataclasses import dataclass, field, replace

from textgen_crds.service import TextGenService
from textgen_crds.status import Phase, ResolvedStatus, Status
from textgen_operator import names, reload
from textgen_operator.children.config_map import config_map
from textgen_operator.children.deployment import deployment
from textgen_operator.children.pod import pod_template
from textgen_operator.children.service import service as service_object
from textgen_operator.diagnose import Finding, Severity
from textgen_operator.drift import is_part_of, stamped
from textgen_operator.inspecting import Inspecting, inspect
from textgen_operator.memory import KeptModel, KeptTemplate, model_key, template_key
from textgen_operator.objects import Kind, Manifest, annotation, is_deleting, name_of
from textgen_operator.observed import Observed
from textgen_operator.serving import assess
from textgen_operator.status import Assessment, event_of, status_of
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.config.pod import digest
from textgen_runtime.config.resolve import Resolved, SpecError, resolve_for_pods
from textgen_runtime.config.weights import Inspection

_CONFLICT_POLL_SECONDS = 15  # A stranger has no label of ours, so we hear nothing when it goes.


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """In the order of execution. Pruning follows applying, so an inspection is stored before its Job goes."""

    apply: list[Manifest] = field(default_factory=list)
    prune: list[Manifest] = field(default_factory=list)
    touch: list[reload.Touch] = field(default_factory=list)
    status: Status | None = None
    """`None` if it is unchanged."""
    event: Manifest | None = None
    again_in: float | None = None


def plan(observed: Observed, defaults: Defaults) -> Plan:
    service = observed.service
    if isinstance(service, str):
        return halted(observed, "InvalidSpec", service)
    if observed.strangers:
        taken = " and ".join(f"{stranger['kind']} {name_of(stranger)}" for stranger in observed.strangers)
        message = f"the name of {taken} is taken by an object of another owner: delete that, or use another name"
        return replace(halted(observed, "NameConflict", message), again_in=_CONFLICT_POLL_SECONDS)
    try:
        return _converge(observed, service, defaults)
    except SpecError as error:
        return halted(observed, "InvalidSpec", str(error))


def halted(observed: Observed, reason: str, message: str) -> Plan:
    """Change no child, so that whatever serves goes on serving, and say why."""
    finding = Finding(Phase.PENDING, reason, message, Severity.FAILED)
    return _reporting(observed, Assessment(finding=finding, weights=finding), observed.status.resolved)


def _converge(observed: Observed, service: TextGenService, defaults: Defaults) -> Plan:
    resolved = resolve_for_pods(service, None, defaults)
    live_digest = digest(resolved.live.dump())
    model = _kept_model(observed, model_key(service))
    template = KeptTemplate.read(annotation(observed.children.get(Kind.DEPLOYMENT), names.KEPT_TEMPLATE))

    found = model.inspection if model and model.key == model_key(service) else inspect(observed, resolved)
    if isinstance(found, Inspecting):
        # The model before this one, if any, keeps serving and scaling.
        step = found
        assessment = Assessment(finding=step.finding, weights=step.finding)
    else:
        model = KeptModel(key=model_key(service), inspection=found)
        resolved = resolve_for_pods(service, found, defaults)
        template, assessment = _choose_template(observed, resolved, found, template, live_digest)
        step = Inspecting(finding=assessment.finding)

    remembered = {names.KEPT_MODEL: model.dump()} if model else {}
    desired = [config_map(resolved, remembered), service_object(service)]
    if template:
        desired.append(deployment(service, template.template, remembered | {names.KEPT_TEMPLATE: template.dump()}))
    differing = [each for each in map(stamped, desired) if not is_part_of(each, observed.children.get(Kind.of(each)))]

    lagging = any(reload.lags(pod, live_digest) for pod in observed.servers)
    return replace(
        _reporting(observed, assessment, template.resolved if template else None),
        apply=[*differing, *([step.create] if step.create else [])],
        prune=[job for job in observed.jobs if name_of(job) not in step.keep and not is_deleting(job)],
        touch=reload.touches(observed, live_digest),
        again_in=reload.RETRY_SECONDS if lagging else step.again_in,
    )


def _kept_model(observed: Observed, key: str) -> KeptModel | None:
    """The one with this key if a child has it, or else the last model's, to which the user may return."""
    holders = (observed.children.get(kind) for kind in (Kind.CONFIG_MAP, Kind.DEPLOYMENT))
    kept = [model for holder in holders if (model := KeptModel.read(annotation(holder, names.KEPT_MODEL)))]
    return max(kept, key=lambda model: model.key == key, default=None)


def _choose_template(
    observed: Observed, resolved: Resolved, inspection: Inspection, kept: KeptTemplate | None, live_digest: str
) -> tuple[KeptTemplate, Assessment]:
    """The kept one while its spec is unchanged, unless it fails and never served: new defaults may be the remedy."""

    def assessed(template: KeptTemplate) -> Assessment:
        replicas, device = resolved.service.spec.replicas, resolved.device.resource
        return assess(observed, template=template.label, digest=live_digest, replicas=replicas, device=device)

    key = template_key(resolved.service, inspection.revision)
    if kept and kept.key == key:
        assessment = assessed(kept)
        served = kept.has_served or any(pod.ready and pod.template == kept.label for pod in observed.servers)
        if served or assessment.finding.severity is not Severity.FAILED:
            return kept.model_copy(update={"has_served": served}), assessment
    summary = ResolvedStatus(
        revision=inspection.revision,
        weight_bytes=inspection.weight_bytes,
        total_bytes=inspection.total_bytes,
        engine_image=resolved.engine_image,
        runtime_image=resolved.runtime_image,
    )
    fresh = KeptTemplate(key=key, template=pod_template(resolved, inspection.revision), resolved=summary)
    return fresh, assessed(fresh)


def _reporting(observed: Observed, assessment: Assessment, resolved: ResolvedStatus | None) -> Plan:
    status = status_of(observed, assessment, resolved)
    changed = status.model_dump() != observed.status.model_dump()
    return Plan(status=status if changed else None, event=event_of(observed, assessment.finding))
