"""The rule for restarting a group.

When a rank dies or its pod is replaced, the ranks end all their engines themselves, the kubelets start them again with
their usual back-off, and the weights stay where they are. That leaves two things for the operator. It notes a replaced
pod, of which nothing else would tell. And it replaces the whole group if a pod cannot be made again: a StatefulSet
waits for the old one to go, which on a dead node it never does.
"""

from textgen_operator.observe.groups import Group, GroupRecord
from textgen_operator.observe.observed import Observed
from textgen_operator.plan.capacity import STUCK_SECONDS


def successor(observed: Observed, group: Group) -> GroupRecord | None:
    """Returns the record of the group that must take this one's place, if one must."""
    for rank, pod in group.ranks.items():
        is_stuck = pod.stops_by is not None and observed.seconds_since(pod.stops_by) >= STUCK_SECONDS
        if pod.lost_its_node or is_stuck:
            cause = f"rank {rank} of the group before it was lost with the node {pod.node}"
            return GroupRecord(template=group.record.template, restart_cause=cause)
    return None


def noting_members(group: Group) -> GroupRecord:
    """A pod may be replaced between two looks, and only its UID then shows that."""
    record = group.record
    if not record.started:
        return record
    members = record.members | {rank: pod.uid for rank, pod in group.ranks.items()}
    if replaced := [rank for rank, uid in record.members.items() if members[rank] != uid]:
        cause = f"the pod of rank {replaced[0]} of group {group.name} was replaced"
        return record.with_(members=members, replacements=record.replacements + 1, restart_cause=cause)
    if group.pod.ready:
        return record.with_(members=members, replacements=0, restart_cause=None)
    return record.with_(members=members)
