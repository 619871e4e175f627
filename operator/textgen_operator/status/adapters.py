"""How each adapter stands, and what that means for the service as a whole."""

from dataclasses import replace

from textgen_crds.adapters import AdapterState, AdapterStatus
from textgen_crds.manifest import ManifestError
from textgen_crds.status import Phase
from textgen_operator.findings import SERVING, Finding, Severity
from textgen_operator.observe.observed import Observed
from textgen_operator.plan.canary import Role
from textgen_operator.plan.planner import Plan
from textgen_operator.status.assessment import Assessment
from textgen_operator.status.canary import CANARY
from textgen_operator.status.formatting import shortened
from textgen_runtime.protocol.adapters import PinnedAdapter

_MOST_NAMES = 5


def adapter_statuses(observed: Observed, plan: Plan) -> list[AdapterStatus] | None:
    service = observed.resource.service
    if isinstance(service, ManifestError):
        return observed.resource.status.adapters
    if plan.canary and plan.canary.role is Role.STANDING:  # Only its pods are given the spec's adapters.
        observed = observed.of_canary(plan.canary.replicas)
    revision = plan.history.candidate or plan.history.serving
    pins = {pin.name: pin for pin in revision.content.settings.adapters} if revision else {}
    return [_status(observed, plan, each.name, pins.get(each.name)) for each in service.spec.adapters or ()] or None


def with_adapters(assessment: Assessment, statuses: list[AdapterStatus] | None) -> Assessment:
    """The current spec serves only once all its adapters do."""
    failed = [each for each in statuses or () if each.state is AdapterState.FAILED]
    pending = [each for each in statuses or () if each.state is AdapterState.PENDING]
    if assessment.finding.reason not in (SERVING.reason, CANARY) or not (failed or pending):
        return assessment
    if failed:
        others = f" (so did {_names(failed[1:])}: see status.adapters)" if failed[1:] else ""
        message = f"the adapter {failed[0].name} failed{others}: {failed[0].message}"
        finding = Finding(Phase.READY, "AdapterFailed", message, Severity.FAILED)
    else:
        others = f" (so are {_names(pending[1:])})" if pending[1:] else ""
        message = f"the adapter {pending[0].name} is on its way{others}: {pending[0].message}"
        finding = Finding(Phase.READY, "LoadingAdapters", message)
    return replace(assessment, finding=finding, serves=False, progressing=not failed)


def _status(observed: Observed, plan: Plan, name: str, pin: PinnedAdapter | None) -> AdapterStatus:
    answering = sum(name in pod.runtime.adapters for pod in observed.ready if pod.runtime)
    finding = plan.adapters.get(name) or _on_pods(observed, pin)
    message = finding.message_with_logs if finding else None
    if finding and finding.severity and answering == len(observed.ready) > 0:
        message = f"{message}; its earlier weights go on answering"
    unready = AdapterState.FAILED if finding and finding.severity is Severity.FAILED else AdapterState.PENDING
    return AdapterStatus(
        name=name,
        state=unready if finding else AdapterState.READY,
        reason=finding.reason if finding else None,
        message=message and shortened(message),
        commit=pin.commit if pin else None,
        rank=pin.lora.rank if pin else None,
        ready_replicas=answering,
    )


def _on_pods(observed: Observed, pin: PinnedAdapter | None) -> Finding | None:
    """Returns `None` once every ready pod has warmed it."""
    if pin is None:
        return Finding(Phase.PENDING, "Waiting", "waiting for the rest of the spec")
    reports = {
        pod.name: report
        for pod in observed.servers
        for report in (pod.runtime.adapter_reports if pod.runtime else ())
        if report.id == pin.id
    }
    if failure := next((each.failure for each in reports.values() if each.failure), None):
        return Finding(Phase.READY, failure.reason, failure.message, Severity.FAILED)
    if not observed.ready:
        return Finding(Phase.PENDING, "NoPodReady", "it is loaded when a pod is ready")
    # A pod that the operator cannot reach says nothing, and is judged by its readiness alone.
    behind = [
        pod for pod in observed.ready if pod.runtime and (pod.name not in reports or reports[pod.name].state != "Ready")
    ]
    return Finding(Phase.READY, "Loading", "the pods are fetching, loading and warming it") if behind else None


def _names(statuses: list[AdapterStatus]) -> str:
    more = len(statuses) - _MOST_NAMES
    return ", ".join(each.name for each in statuses[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")
