"""From the findings about a group's ranks to the one about the group."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta

from textgen_crds.status import Phase
from textgen_operator.findings import SERVING, STARTING_POD, Finding, Severity, worst
from textgen_operator.kube.names import ENGINE, RUNTIME
from textgen_operator.observe.groups import Group
from textgen_operator.observe.pods import Pod
from textgen_operator.status.admission import rejected, without_node
from textgen_runtime.protocol.group import EXIT_WITH_GROUP, GROUP_PORT

_QUEUED = Finding(Phase.PENDING, "WaitingForTurn", "groups start one at a time, and the one before is not placed yet")
_TIME_TO_MEET = timedelta(seconds=60)  # A cache of DNS may deny a new name for 30.


def group_finding(group: Group, of_pod: Callable[[Pod], Finding], now: datetime) -> Finding:
    """`of_pod` gives the finding about one pod, as if it were a whole replica."""
    if group.pod.ready:
        return SERVING
    if unplaced := _unplaced(group):
        return unplaced
    if not group.record.started:
        return _QUEUED
    findings = {rank: of_pod(_as_rank(group, pod)) for rank, pod in group.ranks.items() if not pod.stops_by}
    if fault := _fault(group, findings) or _replaced_again(group) or _apart(group, now):
        return fault
    finding = _progress(group, findings)
    if cause := _restart_cause(group):
        return replace(finding, reason="RankLost", message=f"{cause}, so the group starts again: {finding.message}")
    return finding


def _unplaced(group: Group) -> Finding | None:
    pod, lack = group.pod, group.lack
    finding = rejected(pod.rejection) if pod.rejection else without_node(pod)
    if not (lack and finding):
        return None
    state = f"group {group.name} lacks a place for {lack.ranks} of its {pod.shape.nodes} ranks"
    if group.record.tries:
        state += ", so it gives back what it got and tries again at intervals"
    return replace(finding, message=f"{state}: {finding.message}")


def _as_rank(group: Group, pod: Pod) -> Pod:
    """Returns the pod as it is to be diagnosed.

    An engine that was stopped with its group did not crash. One that crashed has recovered only when rank 0's is up.
    """
    engine = pod.container(ENGINE)
    is_blameless = engine.exit is not None and engine.exit.code == EXIT_WITH_GROUP
    started = engine.started and group.pod.container(ENGINE).started
    engine = replace(engine, exit=None if is_blameless else engine.exit, started=started)
    return replace(pod, ready=False, containers={**pod.containers, ENGINE: engine})


def _fault(group: Group, findings: dict[int, Finding]) -> Finding | None:
    """An engine may die of another's death. So among equal faults, that of the rank which was lost first is told."""
    lost = group.status.loss.rank if group.status and group.status.loss else None
    ranked = sorted(findings, key=lambda rank: (-findings[rank].severity, rank != lost))
    return _of_rank(group, ranked[0], findings[ranked[0]]) if ranked and findings[ranked[0]].severity else None


def _replaced_again(group: Group) -> Finding | None:
    """An upgrade of the nodes replaces each pod once, which is no fault."""
    if group.record.replacements <= group.pod.shape.nodes:
        return None
    message = f"the pods of group {group.name} are replaced again and again, as by evictions"
    events = f"kubectl get events -n {group.pod.namespace}"
    return Finding(Phase.PENDING, "RankReplaced", message, Severity.HELD_UP, logs=events)


def _apart(group: Group, now: datetime) -> Finding | None:
    """Returns the cause if a rank has been running beside rank 0 for a while, and has not reached it."""
    if not group.status:
        return None
    lost_at = [group.status.loss.at] if group.status.loss else []
    for pod in (group.ranks[rank] for rank in group.status.missing if rank and rank in group.ranks):
        containers = (pod.container(ENGINE), pod.container(RUNTIME), group.pod.container(RUNTIME))
        starts = [each.running_since for each in containers if each.running_since]
        if len(starts) == len(containers) and not pod.gone and now - max(starts + lost_at) >= _TIME_TO_MEET:
            remedy = f"check its node {pod.node}, the cluster's DNS, and that no policy or mesh keeps it from there"
            message = f"it does not reach port {GROUP_PORT} of rank 0: {remedy}"
            logs = f"kubectl logs -n {pod.namespace} {pod.name} -c {RUNTIME}"
            finding = Finding(Phase.STARTING, "RankUnreachable", message, Severity.HELD_UP, logs=logs)
            return _of_rank(group, pod.rank, finding)
    return None


def _progress(group: Group, findings: dict[int, Finding]) -> Finding:
    """Returns the finding about the rank that is furthest behind."""
    finding = worst(findings.values(), default=STARTING_POD)
    if len(findings) < group.pod.shape.nodes:
        return STARTING_POD
    if finding.download:
        return _of_rank(group, next(rank for rank, each in findings.items() if each is finding), finding)
    return finding


def _restart_cause(group: Group) -> str | None:
    if stopping := [rank for rank, pod in group.ranks.items() if pod.stops_by]:
        return f"the pod of rank {stopping[0]} of group {group.name} is stopping"
    if group.status and (loss := group.status.loss):
        return f"rank {loss.rank} of group {group.name} was lost ({loss.cause})"
    return group.record.restart_cause


def _of_rank(group: Group, rank: int, finding: Finding) -> Finding:
    return replace(finding, message=f"rank {rank} of group {group.name}: {finding.message}")
