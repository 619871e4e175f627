"""All that is told of a gateway after a plan.

A name that is in conflict or withheld makes it Degraded and leaves it Ready: its other models are served, and the fault
may be in a service that someone else deploys.
"""

from textgen_crds.gateway import GatewayCondition, GatewayModel, GatewaySpec, GatewayStatus, ModelState
from textgen_crds.status import Phase
from textgen_operator.children.service import url
from textgen_operator.findings import SERVING, STARTING_POD, Finding, Severity
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest, condition
from textgen_operator.observe.children import is_refused_pods, refusal_cause
from textgen_operator.observe.gateway import ObservedGateway
from textgen_operator.observe.pods import Pod
from textgen_operator.plan.gateway import GatewayPlan
from textgen_operator.plan.gateway_table import Table
from textgen_operator.plan.model_names import NameClaim
from textgen_operator.status.conditions import OUTAGE, condition_of
from textgen_operator.status.diagnosis import relay_fault
from textgen_operator.status.events import event_about
from textgen_operator.status.formatting import shortened
from textgen_operator.status.health import health
from textgen_operator.status.report import Report

_ACCEPTED = "ModelsAccepted"
_REASONS = {ModelState.CONFLICT: "ModelConflict", ModelState.WITHHELD: "ModelWithheld"}
_STOPPED = Finding(Phase.STOPPED, "Stopped", "replicas is 0")
_ROLLING_OUT = Finding(Phase.READY, "RollingOut", "its pods are being replaced")
_RELOADING = Finding(Phase.READY, "Reloading", "waiting for its pods to read the new table")


def report_gateway(observed: ObservedGateway, plan: GatewayPlan) -> Report[GatewayStatus]:
    status = _status(observed, plan)
    return Report(status, status.model_dump() != observed.status.model_dump(), _events(observed, status))


def _status(observed: ObservedGateway, plan: GatewayPlan) -> GatewayStatus:
    owner, spec = observed.owner, observed.spec if isinstance(observed.spec, GatewaySpec) else None
    finding = plan.obstacle or _progress(observed, plan, spec.replicas if spec else 0)
    models = model_states(plan.table) if plan.table else observed.status.models
    refused = [each for each in models if each.state in _REASONS]
    ready = sum(pod.ready for pod in observed.live_pods)
    outage = not ready and not (spec and spec.replicas == 0) and _has_served(observed)
    settled = finding in (SERVING, _STOPPED)
    progressing = not settled and finding.severity is not Severity.FAILED

    why = (finding.reason, shortened(finding.message_with_logs))
    problem = shortened("; ".join(dict.fromkeys(each.message or "" for each in refused)))
    conditions = {
        "Progressing": (progressing, *why),
        "Available": (True, "Serving", "") if ready else (False, OUTAGE if outage else "NoPodReady", "no pod relays"),
        "Ready": (settled, *why),
        _ACCEPTED: (False, _REASONS[refused[0].state], problem) if refused else (True, "Accepted", ""),
    }
    if for_flux := health(observed, finding, progressing=progressing):
        conditions[for_flux] = (True, *why)
    is_empty = plan.table is not None and not models
    served = sum(each.state is ModelState.SERVED for each in models)
    return GatewayStatus.model_validate(
        {
            "phase": _phase(finding, ready=ready > 0, outage=outage, refuses_models=bool(refused)).value,
            "message": why[1] or problem or ("no TextGenService matches spec.selector" if is_empty else None),
            "observed_generation": owner.generation,
            "url": url(owner, spec.service) if spec and observed.child(Kind.SERVICE) else None,
            "replicas": len(observed.live_pods),
            "ready_replicas": ready,
            "ready": f"{ready}/{spec.replicas}" if spec else None,
            "selector": names.selector(owner.label, names.GATEWAY),
            "served": f"{served}/{len(models)}",
            "models": models,
            "conditions": [
                GatewayCondition(**dict(condition_of(observed, type_, *state))) for type_, state in conditions.items()
            ],
        }
    )


def _progress(observed: ObservedGateway, plan: GatewayPlan, replicas: int) -> Finding:
    deployment, pods = observed.child(Kind.DEPLOYMENT), observed.live_pods
    if not replicas:
        return _STOPPED
    if deployment and is_refused_pods(deployment):
        cause = refusal_cause(condition(deployment, "ReplicaFailure").get("message", ""))
        message = f"the namespace refuses its pod ({cause}): make room for it, or change replicas, resources or pods"
        return Finding(Phase.PENDING, "PodRejected", message, Severity.FAILED)
    if faults := [fault for pod in pods if (fault := _fault(pod))]:
        return max(faults, key=lambda fault: fault.severity)
    if not deployment or sum(pod.ready for pod in pods) < replicas:
        return STARTING_POD
    if _is_rolling(deployment, plan):
        return _ROLLING_OUT
    is_behind = any(pod.router and plan.table and pod.router.config_digest != plan.table.digest for pod in pods)
    return _RELOADING if is_behind or plan.stays_inside else SERVING


def _fault(pod: Pod) -> Finding | None:
    if pod.unschedulable:
        remedy = "change resources, pods.nodeSelector or pods.tolerations"
        message = f"no node takes pod {pod.name} ({pod.unschedulable.message}): {remedy}"
        return Finding(Phase.PENDING, "Unschedulable", message, Severity.HELD_UP)
    if pod.router and pod.router.rejection:
        message = f"pod {pod.name} cannot use its table, and keeps the last: {pod.router.rejection}"
        return Finding(Phase.PENDING, "ConfigRejected", message, Severity.HELD_UP)
    return None if pod.ready else relay_fault(pod, "raise the memory in resources")


def _is_rolling(deployment: Manifest, plan: GatewayPlan) -> bool:
    status = deployment.get("status", {})
    is_unseen = status.get("observedGeneration") != deployment["metadata"].get("generation")
    is_changing = any(write.ref.kind is Kind.DEPLOYMENT for write in plan.writes)
    return is_changing or is_unseen or status.get("updatedReplicas") != status.get("replicas")


def _has_served(observed: ObservedGateway) -> bool:
    return any(each.type == "Available" and each.reason in ("Serving", OUTAGE) for each in observed.conditions)


def _phase(finding: Finding, *, ready: bool, outage: bool, refuses_models: bool) -> Phase:
    if finding is _STOPPED:
        return Phase.STOPPED
    if ready:
        return Phase.DEGRADED if finding.severity or refuses_models else Phase.READY
    return Phase.FAILED if outage or finding.severity is Severity.FAILED else Phase.PENDING


def model_states(table: Table) -> list[GatewayModel]:
    return [_model(claim, table.withheld) for claim in table.claims]


def _model(claim: NameClaim, withheld: frozenset[str]) -> GatewayModel:
    member, state, message = claim.member, ModelState.SERVED, None
    if not claim.is_granted:
        state = ModelState.CONFLICT
        message = (
            f"{member.name} also claims the model {claim.name}, which stays with {claim.holder}: "
            "change model.servedName or the adapter's name, or take one of them out of spec.selector"
        )
    elif member.name in withheld:
        state = ModelState.WITHHELD
        message = (
            f"{member.name} has no API keys, and is left out while the gateway is exposed: "
            "set its auth.apiKeysSecretRef, or auth.open: true if anyone may use it"
        )
    elif not (member.url and member.is_available):
        state, message = ModelState.UNAVAILABLE, f"kubectl get tgs {member.name} says why"
    elif member.hides_its_keys:
        message = f"pods of 0.1.0 with keys can be called, but not listed: annotate {member.name} with {names.RESTART}"
    return GatewayModel(name=claim.name, service=member.name, state=state, message=message)


def _events(observed: ObservedGateway, status: GatewayStatus) -> list[Manifest]:
    """Returns an Event for each new fault, and one when it first serves. A change of the table is no news."""
    before = {(each.type, each.reason) for each in observed.conditions}
    events = []
    for each in status.conditions:
        if (each.type, each.reason) in before:
            continue
        is_fault = each.type == "Ready" and status.phase in (Phase.DEGRADED, Phase.FAILED) and each.status == "False"
        if each.reason == OUTAGE or (is_fault and each.reason not in (_RELOADING.reason, _ROLLING_OUT.reason)):
            events.append(event_about(observed, each.reason, each.message, warns=True))
        elif (each.type, each.status) == ("Available", "True"):
            events.append(event_about(observed, each.reason, "a pod relays", warns=False))
    refused = (each for each in status.models if each.state in _REASONS and each not in observed.status.models)
    return events + [event_about(observed, _REASONS[each.state], each.message or "", warns=True) for each in refused]
