"""The one way in which a template becomes pods: this template, so many replicas, this pace.

A Deployment runs replicas of one pod. A replica of several is a group, which the operator makes and replaces itself.
The Deployment is there even then, paused: it keeps the rollout's state, and the single pods that groups are replacing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from textgen_operator.children.deployment import Pace, deployment, paused
from textgen_operator.children.group import group_name, group_network, stateful_set
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest, Ref, name_of
from textgen_operator.kube.writes import Write
from textgen_operator.observe.groups import GroupRecord
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.shape import shape_of
from textgen_operator.plan.group_pace import Mix, mix
from textgen_operator.plan.group_placement import holding, taking_turns
from textgen_operator.plan.group_restart import noting_members, successor
from textgen_runtime.config.defaults import Defaults


@dataclass(frozen=True, slots=True, kw_only=True)
class Replicas:
    template: Manifest
    count: int
    pace: Pace
    component: str = names.SERVER
    """The label by which a Service finds the pods that take this set's requests."""
    annotations: Mapping[str, str] = field(default_factory=dict)
    """What the set's Deployment is to remember."""
    makes_room: bool = False
    """An old replica is about to give up what a new one lacks."""
    nudges: int = 0
    """It changes when a full quota should be asked again."""


def running(observed: Observed, wanted: Replicas) -> list[Manifest]:
    """Returns the children that run these replicas. A group that is not among them is to go."""
    owner, shape = observed.resource.metadata, shape_of(wanted.template)
    live = observed.children.get(names.deployment_of(owner.name, wanted.component))
    pods = [pod for pod in observed.pods if pod.variant and pod.component == wanted.component and not pod.gone]
    counts = mix(observed, pods, live.manifest["spec"]["replicas"] if live else 0, shape, wanted.count, wanted.pace)
    annotations = dict(wanted.annotations)
    if counts.single_pods != wanted.count:
        annotations[names.REPLICAS] = str(wanted.count)
    singles = deployment(owner, wanted.template, counts.single_pods, wanted.pace, annotations, wanted.component)
    groups = [stateful_set(owner, name, wanted.component, each) for name, each in _groups(observed, wanted, counts)]
    return [singles if shape.nodes == 1 else paused(singles), *groups]


def with_group_networks(observed: Observed, desired: Sequence[Manifest], defaults: Defaults) -> list[Manifest]:
    """Puts each group's Service and NetworkPolicy first, and keeps them until its last pod has drained."""
    sets = [name_of(each) for each in desired if Kind.of(each) is Kind.STATEFUL_SET]
    groups = dict.fromkeys([*sets, *(pod.group for pod in observed.pods if pod.group)])
    owner, has_own_policy = observed.resource.metadata, bool(defaults.network_policy)
    around = [each for name in groups for each in group_network(owner, name, has_own_policy=has_own_policy)]
    # No rank starts with its ports open to all, or with no name.
    refused = {each.write.ref for each in observed.refusals}
    unfit = {Ref(Kind.STATEFUL_SET, name_of(each)) for each in around if Ref.to(each) in refused}
    return [*around, *(each for each in desired if Ref.to(each) not in unfit or Ref.to(each) in observed.children)]


def labelling_leaders(observed: Observed) -> list[Write]:
    """Gives rank 0 of each group the label that brings it traffic once it is ready."""
    return [
        Write.patch(Ref(Kind.POD, leader.name), {"labels": {names.COMPONENT_LABEL: group.component}})
        for group in observed.groups
        if (leader := group.ranks.get(0)) and leader.component != group.component and not leader.gone
    ]


def _groups(observed: Observed, wanted: Replicas, counts: Mix) -> list[tuple[str, GroupRecord]]:
    records, fresh = {}, []
    for group in (each for each in observed.groups if each.name in counts.kept):
        if replacement := successor(observed, group):
            fresh.append(replacement)
            continue
        record = holding(observed, group, noting_members(group), makes_room=wanted.makes_room)
        records[group.name] = record.with_(nudges=wanted.nudges if group.pod.rejection else 0)

    taken = {ref.name for ref in observed.children if ref.kind is Kind.STATEFUL_SET}
    taken |= {pod.group for pod in observed.pods if pod.group}
    for record in [*fresh, *[GroupRecord(template=wanted.template)] * counts.new_groups]:
        name = group_name(observed.resource.metadata, record.template, wanted.component, {*taken, *records})
        records[name] = record
    return list(taking_turns(observed, records, makes_room=wanted.makes_room).items())
