"""A group: the pods that serve one model over several nodes, and what their StatefulSet remembers of them.

The rest of the operator sees a group as one pod, which stands for all its ranks.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

from pydantic import Field

from textgen_crds.base import Model
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest, Ref, annotation, name_of
from textgen_operator.observe.children import Child, Rejection
from textgen_operator.observe.pods import Pod, Supply, Unschedulable
from textgen_operator.observe.revisions import Stored
from textgen_operator.observe.shape import shape_of
from textgen_runtime.protocol.group import GroupStatus


class Lack(Model):
    """Why a group is not placed. It is kept, so that the cause and its age outlast the pods that are given back."""

    message: str
    since: datetime
    ranks: int
    """How many got no node."""
    refused: bool = False
    """The words are the API server's, and not the scheduler's."""
    supply: Supply | None = None
    no_node_because: str | None = None


class GroupRecord(Stored):
    template: Manifest
    """As the revision gave it, so that a group can be repaired and replaced when the spec has moved on."""
    started: bool = False
    """Its pods are asked for."""
    was_placed: bool = False
    """Since it started, all its ranks have had nodes at the same time."""
    lack: Lack | None = None
    until: datetime | None = None
    """When a half-placed group gives its devices back, or one that has done so may start again."""
    tries: int = 0
    """How often in a row it has given them back."""
    nudges: int = 0
    """Each change makes the StatefulSet ask the quota again at once."""
    members: dict[int, str] = Field({})
    """The UID of each rank's pod. The name stays the same when one is replaced."""
    replacements: int = 0
    """How often a pod has been replaced since the group was last ready."""
    restart_cause: str | None = None

    def with_(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


@dataclass(frozen=True, slots=True, kw_only=True)
class Group:
    name: str
    component: str
    created: datetime
    record: GroupRecord
    ranks: Mapping[int, Pod]
    pod: Pod
    """What stands for it in `Observed.pods`."""
    lack: Lack | None
    """What its pods lack now, or else what they last did."""

    @property
    def placed(self) -> list[Pod]:
        return [pod for pod in self.ranks.values() if pod.node and not pod.gone]

    @property
    def status(self) -> GroupStatus | None:
        """What rank 0 says of the others."""
        return self.pod.runtime.group if self.pod.runtime else None


def is_of_a_group(manifest: Manifest) -> bool:
    return names.GROUP_LABEL in manifest["metadata"].get("labels", {})


def parse_groups(
    children: Mapping[Ref, Child], pods: Sequence[Pod], warnings: Mapping[Ref, str], now: datetime
) -> list[Group]:
    """Returns the oldest first. A StatefulSet that has lost its record is no group, and so is pruned."""
    ranks, groups = _ranks_by_group(pods), []
    for ref, child in children.items():
        if ref.kind is not Kind.STATEFUL_SET or not child.is_ours or child.deleting:
            continue
        if record := GroupRecord.read(annotation(child.manifest, names.GROUP_RECORD)):
            groups.append(_group(child.manifest, record, ranks.get(ref.name, {}), warnings.get(ref), now))
    return sorted(groups, key=lambda group: (group.created, group.name))


def folded(pods: Sequence[Pod], groups: Iterable[Group]) -> list[Pod]:
    """Returns the pods with one in the place of each group's. Those of a deleted group count as one that stops."""
    live = {group.name: group.pod for group in groups}
    stopping = [_stopping(ranks) for name, ranks in _ranks_by_group(pods).items() if name not in live]
    return [*(pod for pod in pods if not pod.group), *live.values(), *stopping]


def _ranks_by_group(pods: Sequence[Pod]) -> dict[str, dict[int, Pod]]:
    groups: dict[str, dict[int, Pod]] = defaultdict(dict)
    for pod in sorted((pod for pod in pods if pod.group), key=lambda pod: pod.rank):
        groups[str(pod.group)][pod.rank] = pod
    return groups


def _group(manifest: Manifest, record: GroupRecord, ranks: dict[int, Pod], warning: str | None, now: datetime) -> Group:
    name, metadata, shape = name_of(manifest), manifest["metadata"], shape_of(record.template)
    component = metadata["labels"].get(names.COMPONENT_LABEL, names.SERVER)
    created = datetime.fromisoformat(metadata["creationTimestamp"])
    present = [pod for pod in ranks.values() if not pod.gone] if record.started else []
    unplaced = shape.nodes - sum(pod.node is not None for pod in present)
    lack = _lack(record, present, unplaced, warning if len(ranks) < shape.nodes else None, now)
    absent = Pod(name=f"{name}-0", namespace=metadata.get("namespace", ""), shape=replace(shape, gates=()))
    leader = ranks.get(0, absent)
    pod = replace(
        leader,
        labels={**leader.labels, names.GROUP_LABEL: name, names.COMPONENT_LABEL: component},
        created=created,
        # No Service finds a leader that does not have its label yet.
        ready=leader.ready and leader.component == component and not unplaced,
        gone=False,
        stops_by=None,
        ending=None,
        unschedulable=Unschedulable(lack.message, lack.since) if lack and not lack.refused else None,
        rejection=Rejection(name, lack.message, lack.since) if lack and lack.refused else None,
        node_is_coming=any(pod.node_is_coming for pod in present),
        no_node_because=lack.no_node_because if lack else None,
        supply=lack.supply if lack else None,
        ranks=tuple(ranks.values()),
        unplaced=lack.ranks if lack else unplaced,
    )
    return Group(name=name, component=component, created=created, record=record, ranks=ranks, pod=pod, lack=lack)


def _lack(record: GroupRecord, present: list[Pod], unplaced: int, refusal: str | None, now: datetime) -> Lack | None:
    if not unplaced:
        return None
    since = record.lack.since if record.lack else now
    if refusal and record.started:
        missing = shape_of(record.template).nodes - len(present)
        return Lack(message=refusal, since=since, ranks=missing, refused=True)
    waiting = [(pod, pod.unschedulable) for pod in present if pod.unschedulable]
    if len(waiting) < unplaced:  # Until the scheduler has seen each pod, their number is not known.
        return record.lack
    pod, verdict = waiting[0]
    return Lack(
        message=verdict.message, since=since, ranks=unplaced, supply=pod.supply, no_node_because=pod.no_node_because
    )


def _stopping(ranks: dict[int, Pod]) -> Pod:
    pods = tuple(ranks.values())
    placed = [pod for pod in pods if pod.node]
    # Only rank 0 has an address that is sent requests, and an answer that tells of them.
    leader = ranks.get(0) or replace(pods[0], ip=None, answer=None)
    return replace(
        leader,
        labels={**leader.labels, names.COMPONENT_LABEL: leader.component.removesuffix(names.ranks_of(""))},
        # Having a node only in part, it still frees what it has.
        shape=replace(leader.shape, nodes=len(placed)),
        unschedulable=None if placed else leader.unschedulable,
        ready=False,
        gone=True,
        ending=None,
        stops_by=max((pod.stops_by for pod in pods if pod.stops_by), default=None),
        ranks=pods,
    )
