"""What to write, given what was observed. Pure: no I/O, no clock, and no memory of the plan before."""

from dataclasses import dataclass, field, replace

from textgen_crds.status import Phase, ResolvedStatus, Status
from textgen_operator import names, reload
from textgen_operator.children.claim import claim
from textgen_operator.children.deployment import deployment
from textgen_operator.children.steady import steady_children
from textgen_operator.claims import claims_to_release, named_claims, unbound_claim, unused_claims
from textgen_operator.diagnose import Finding, Severity
from textgen_operator.drift import differs, stamped
from textgen_operator.memory import KeptTemplate
from textgen_operator.objects import Kind, Manifest, annotation, is_child_of_namesake, is_deleting, name_of
from textgen_operator.observed import Observed
from textgen_operator.serving import assess
from textgen_operator.status import Assessment, events_of, status_of
from textgen_operator.surge import follow_surge
from textgen_operator.target import Target, target_of
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.config.resolve import SpecError
from textgen_runtime.protocol.pod import digest

_CONFLICT_POLL_SECONDS = 10  # A stranger has no label of ours, so we hear nothing when it goes.
_COMPLAINT_POLL_SECONDS = 5  # Some causes show only in an Event, and we watch none.


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """In the order of execution. Pruning follows applying, so an inspection is stored before its Job goes."""

    apply: list[Manifest] = field(default_factory=list)
    release: list[Manifest] = field(default_factory=list)
    """Claims that are to outlive the resource."""
    prune: list[Manifest] = field(default_factory=list)
    touch: list[reload.Touch] = field(default_factory=list)
    status: Status | None = None
    """`None` if it is unchanged."""
    events: list[Manifest] = field(default_factory=list)
    again_in: float | None = None


def plan(observed: Observed, defaults: Defaults) -> Plan:
    if isinstance(observed.service, str):
        return halted(observed, "InvalidSpec", observed.service)
    try:
        target = target_of(observed, observed.service, defaults)
    except SpecError as error:
        return halted(observed, "InvalidSpec", str(error))

    target, assessment, surge_wait = _follow_pods(observed, target)
    desired = _desired(observed, target)
    kinds = {Kind.of(each) for each in desired}
    if strangers := [each for each in observed.strangers if Kind.of(each) in kinds or Kind.of(each) is Kind.DEPLOYMENT]:
        return replace(_yielding(observed, strangers), again_in=_CONFLICT_POLL_SECONDS)

    waiting, live_digest = target.waiting, digest(target.resolved.live.dump())
    unneeded = [job for job in observed.jobs if not (waiting and name_of(job) in waiting.keep)]
    unneeded += [each for kind, each in observed.children.items() if kind not in kinds and kind is not Kind.DEPLOYMENT]
    if not waiting and (assessment.serves or not assessment.progressing):  # Until then, an old pod may yet be replaced.
        unneeded += unused_claims(observed, observed.service, target.claim.name if target.claim else None)

    timers = (
        waiting.again_in if waiting else surge_wait,
        reload.RETRY_SECONDS if any(reload.lags(pod, live_digest) for pod in observed.servers) else None,
        _COMPLAINT_POLL_SECONDS if observed.may_get_complaints else None,
    )
    return replace(
        _reporting(observed, assessment, target.template.resolved if target.template else None),
        apply=[
            *(each for each in map(stamped, desired) if differs(each, observed.live(each))),
            *([waiting.create] if waiting and waiting.create else []),
        ],
        release=claims_to_release(observed, observed.service),
        prune=[each for each in unneeded if not is_deleting(each)],
        touch=reload.touches(observed, live_digest),
        again_in=min(filter(None, timers), default=None),
    )


def halted(observed: Observed, reason: str, message: str) -> Plan:
    """Change no child, so that whatever serves goes on serving, and say why."""
    finding = Finding(Phase.PENDING, reason, message, Severity.FAILED)
    return _reporting(observed, Assessment(finding=finding, weights=finding), observed.status.resolved)


def _yielding(observed: Observed, strangers: list[Manifest]) -> Plan:
    taken = " and ".join(f"{stranger['kind']} {name_of(stranger)}" for stranger in strangers)
    # A service that is deleted and created again at once meets the children of its namesake.
    if all(is_deleting(each) or is_child_of_namesake(each, observed.metadata.name) for each in strangers):
        finding = Finding(Phase.PENDING, "WaitingForDeletion", f"waiting for the old {taken} to go")
        return _reporting(observed, Assessment(finding=finding, weights=finding), observed.status.resolved)
    message = f"the name of {taken} is taken by an object of another owner: delete that, or use another name"
    return halted(observed, "NameConflict", message)


def _follow_pods(observed: Observed, target: Target) -> tuple[Target, Assessment, float | None]:
    """Notes in the template what its pods have done. The last part is when to look at the surge again."""
    service, surge_wait = target.resolved.service, None
    if target.waiting:
        assessment = Assessment(finding=target.waiting.finding, weights=target.waiting.finding)
    else:
        assert target.template
        template, makes_room, surge_wait = follow_surge(
            observed, service.spec, target.template, target.resolved.device.resource
        )
        if any(pod.ready and pod.template == template.label for pod in observed.servers):
            template = template.model_copy(update={"has_served": True})
        target = replace(target, template=template)
        assessment = assess(observed, target.resolved, template, makes_room=makes_room)

    claims = [*named_claims(service), *([target.claim.name] if target.claim else [])]
    if unbound := unbound_claim(observed, claims):
        assessment = replace(assessment, finding=unbound, weights=unbound)
    return target, replace(assessment, fit=target.fit), surge_wait


def _desired(observed: Observed, target: Target) -> list[Manifest]:
    service, template = target.resolved.service, target.template
    remembered = {names.KEPT_MODEL: target.model.dump()} if target.model else {}
    desired = steady_children(target.resolved, remembered)
    if target.claim:
        desired.append(claim(service, target.claim, observed.claims.get(target.claim.name)))
    if template:
        annotations = _models(observed, target, template) | {names.KEPT_TEMPLATE: template.dump()}
        desired.append(deployment(service, template.template, annotations, gives_way=template.gives_way))
    return desired


def _models(observed: Observed, target: Target, template: KeptTemplate) -> dict[str, str]:
    """For the Deployment: the inspection of its template's model, and that of its older pods' if they have another."""
    live = observed.children.get(Kind.DEPLOYMENT)
    earlier, running = (annotation(live, name) for name in (names.EARLIER_MODEL, names.KEPT_MODEL))
    current = running if running and target.waiting else target.model and target.model.dump()
    others = [each for each in (earlier, running) if each != current and observed.older_than(template.label)]
    models = {names.KEPT_MODEL: current, names.EARLIER_MODEL: next(filter(None, others), None)}
    return {name: text for name, text in models.items() if text}


def _reporting(observed: Observed, assessment: Assessment, resolved: ResolvedStatus | None) -> Plan:
    status = status_of(observed, assessment, resolved)
    changed = status.model_dump() != observed.status.model_dump()
    return Plan(status=status if changed else None, events=events_of(observed, assessment))
