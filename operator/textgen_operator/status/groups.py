"""From the findings about a group's ranks to the one about the group."""

from collections.abc import Callable
from dataclasses import replace

from textgen_crds.status import Phase
from textgen_operator.findings import SERVING, STARTING_POD, Finding, Severity, worst
from textgen_operator.kube.names import ENGINE
from textgen_operator.observe.groups import Group
from textgen_operator.observe.pods import Pod
from textgen_operator.status.admission import rejected, without_node
from textgen_runtime.protocol.group import EXIT_WITH_GROUP

_QUEUED = Finding(Phase.PENDING, "WaitingForTurn", "groups start one at a time, and the one before is not placed yet")
_PATIENT_REPLACEMENTS = 1


def group_finding(group: Group, of_pod: Callable[[Pod], Finding]) -> Finding:
    if group.pod.ready:
        return SERVING
    if unplaced := _unplaced(group):
        return unplaced
    if not group.record.started:
        return _QUEUED
    finding, record = _of_ranks(group, of_pod), group.record
    if not record.restart_cause or finding.severity is Severity.FAILED:
        return finding
    if record.replacements > _PATIENT_REPLACEMENTS:
        events = f"kubectl get events -n {group.pod.namespace}"
        message = f"the pods of group {group.name} are replaced again and again, as by evictions"
        return Finding(finding.phase, "RankReplaced", message, Severity.HELD_UP, logs=events)
    return replace(finding, message=f"{record.restart_cause}, so the group starts again: {finding.message}")


def _unplaced(group: Group) -> Finding | None:
    pod, lack = group.pod, group.lack
    waiting = next((rank for rank in pod.ranks if rank.unschedulable), pod)
    # The autoscaler's word and the nodes' sizes come with a real pod.
    verdict = replace(waiting, unschedulable=pod.unschedulable, node_is_coming=pod.node_is_coming)
    finding = rejected(pod.rejection) if pod.rejection else without_node(verdict)
    if not (lack and finding):
        return None
    state = f"group {group.name} lacks a place for {lack.ranks} of its {pod.shape.nodes} ranks"
    if group.record.tries:
        state += ", so it gives back what it got and tries again at intervals"
    return replace(finding, message=f"{state}: {finding.message}")


def _of_ranks(group: Group, of_pod: Callable[[Pod], Finding]) -> Finding:
    ranks = {rank: pod for rank, pod in group.ranks.items() if not pod.stops_by}
    if stopping := sorted(group.ranks.keys() - ranks.keys()):
        message = f"the pod of rank {stopping[0]} of group {group.name} is stopping, so the group starts again"
        return Finding(Phase.PENDING, "RankStopping", message)
    findings = {rank: of_pod(_as_rank(pod, rank)) for rank, pod in ranks.items()}
    # Rank 0 only echoes that it has lost a rank, whose own finding says why.
    causes = {rank: each for rank, each in findings.items() if each.reason != "RankLost" and each is not SERVING}
    if 0 in findings and findings[0].reason == "RankLost" and not any(each.severity for each in causes.values()):
        return replace(findings[0], severity=Severity.HELD_UP, message=f"group {group.name}: {findings[0].message}")
    finding = worst(causes.values(), default=STARTING_POD)
    if finding is STARTING_POD or (not finding.severity and finding.phase is not Phase.FETCHING):
        return finding
    rank = next(rank for rank, each in causes.items() if each is finding)
    return replace(finding, message=f"rank {rank} of group {group.name}: {finding.message}")


def _as_rank(pod: Pod, rank: int) -> Pod:
    """An engine that was ended for another's sake has no fault, and a follower's status only mirrors its leader's."""
    engine = pod.container(ENGINE)
    if engine.exit and engine.exit.code == EXIT_WITH_GROUP:
        pod = replace(pod, containers={**pod.containers, ENGINE: replace(engine, exit=None)})
    if rank and pod.runtime:
        pod = replace(pod, answer=pod.runtime.model_copy(update={"problem": None}))
    return pod
