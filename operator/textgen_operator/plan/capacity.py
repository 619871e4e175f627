"""Ending the deadlock of a rollout in which the new pod waits for the device, or the quota, that an old pod holds.

Giving way costs availability, so it is done only when it will help: the old pod is where the new one may go, and holds
all that the new one lacks. The Deployment does the stopping, and is told only how many ready pods it must leave.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from textgen_operator.observe.observed import Observed
from textgen_operator.observe.pods import Pod
from textgen_operator.observe.revisions import Rollout
from textgen_operator.observe.shape import Variant, amount_name

_SCHEDULING_SECONDS = 15  # The scheduler tries a waiting pod again within 10.
_NUDGE_SECONDS = 3
_LONGEST_WAIT_FOR_KEYS_SECONDS = 120
STUCK_SECONDS = 60
"""How long past its grace period a stopping pod is still expected to go."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Shortage:
    """What a new pod lacks."""

    amounts: Mapping[str, Decimal]
    since: datetime
    placement: str | None
    """Where the pod may go, or `None` if it is a quota that is full."""
    pods: int = 1
    """How many ranks of a group each lack as much."""

    def is_met_by(self, old: Pod) -> bool:
        if self.placement is not None and (not old.has_node or old.shape.placement != self.placement):
            return False
        held = [(old.shape.amounts.get(name, Decimal(0)), amount) for name, amount in self.amounts.items() if amount]
        if self.placement is None:
            return all(each * old.shape.nodes >= amount for each, amount in held)
        return all(each // amount * old.shape.nodes >= self.pods for each, amount in held)


def shortage_of(observed: Observed, variant: Variant) -> Shortage | None:
    """Returns `None` while an autoscaler has a node on its way: then nothing needs to give way."""
    waiting = [(pod.unschedulable, pod) for pod in observed.servers_of(variant) if pod.unschedulable]
    if any(pod.node_is_coming for _, pod in waiting):
        return None
    if waiting:
        unschedulable, pod = min(waiting, key=lambda pair: pair[0].since)
        # Nodes without the device may lack anything else as well.
        lacking = unschedulable.lacking & pod.shape.devices or unschedulable.lacking
        amounts = {name: pod.shape.amounts.get(name, Decimal(0)) for name in map(amount_name, lacking)}
        since, placement = unschedulable.since, pod.shape.placement
        return Shortage(amounts=amounts, since=since, placement=placement, pods=pod.unplaced or 1) if amounts else None
    for pod in observed.servers_of(variant):
        if pod.rejection and (quota := pod.rejection.quota):  # It speaks of only one of the ranks that are missing.
            others = {name: (pod.unplaced - 1) * pod.shape.amounts.get(name, 0) for name in quota.excess}
            amounts = {name: excess + others[name] for name, excess in quota.excess.items()}
            return Shortage(amounts=amounts, since=pod.rejection.since, placement=None)
    rejection = observed.deployment.rejections.get(variant) if observed.deployment else None
    if rejection and rejection.quota:
        return Shortage(amounts=rejection.quota.excess, since=rejection.since, placement=None)
    return None


@dataclass(frozen=True, slots=True, kw_only=True)
class Surge:
    rollout: Rollout
    floor: int | None
    """The ready pods that the Deployment must leave, or `None` if no pod is to give way."""
    makes_room: bool = False
    """A new pod that lacks capacity is about to get it."""
    again_in: float | None = None


def follow_surge(observed: Observed, rollout: Rollout, last_good: str | None) -> Surge:
    """`last_good` is the serving revision's template. Its pods go only for a proven variant that needs their place."""
    replicas, variant = observed.controls.replicas, rollout.variant
    shortage, ready = shortage_of(observed, variant), min(len(observed.ready), replicas)
    old = [pod for pod in observed.servers if pod.variant != variant]
    useful = [pod for pod in old if rollout.proven and shortage and shortage.is_met_by(pod)]
    # An unready pod costs no request, so it goes at once.
    expendable = [pod for pod in old if not pod.ready and (pod in useful or pod.template != last_good)]
    floor = rollout.floor if old else None
    if not shortage:
        rollout = rollout.model_copy(update={"floor": floor, "freeing": False, "freed_at": None, "nudges": 0})
        return Surge(rollout=rollout, floor=_lowest(floor, replicas, ready if expendable else None))

    leaving = any(map(shortage.is_met_by, expendable + _stopping(observed, variant)))
    rollout = _noting_freed(observed, rollout, shortage, freeing=leaving)
    settling = _SCHEDULING_SECONDS - observed.seconds_since(rollout.freed_at) if rollout.freed_at else 0
    starting = sum(pod.has_node and not pod.ready for pod in observed.servers_of(variant))
    wait = _seconds_until_giving_way(observed, shortage) if any(pod.ready for pod in useful) else None
    if wait is not None and wait <= 0 and floor is None and not (leaving or starting or settling > 0):
        floor = ready - 1  # It holds for the whole rollout, or each further pod would wait as long again.
    if floor is not None and ready > floor:  # The Deployment is about to stop one.
        rollout = _noting_freed(observed, rollout, shortage, freeing=True)

    # At the floor with no new pod starting, another workload has taken what was freed.
    will_give_way = wait is not None and (floor is None or ready + starting > floor)
    timers = (min(settling, _NUDGE_SECONDS), wait or 0)
    return Surge(
        rollout=rollout.model_copy(update={"floor": floor}),
        floor=_lowest(floor, replicas, ready if expendable else None),
        makes_room=leaving or settling > 0 or will_give_way,
        again_in=min((seconds for seconds in timers if seconds > 0), default=None),
    )


def _seconds_until_giving_way(observed: Observed, shortage: Shortage) -> float | None:
    """Returns 0 or less once it is time, and `None` if the user forbids it. Nothing may put off new API keys."""
    settings, waited = observed.controls.rollout, observed.seconds_since(shortage.since)
    if observed.lacking_keys:
        return min(settings.surge_wait_seconds, _LONGEST_WAIT_FOR_KEYS_SECONDS) - waited
    return settings.surge_wait_seconds - waited if settings.max_unavailable is None else None


def _lowest(floor: int | None, replicas: int, ready: int | None) -> int | None:
    """A floor follows a scaling down. One at the count of `ready` pods lets exactly the unready ones go."""
    floors = (None if floor is None else min(floor, replicas - 1), ready)
    return min((each for each in floors if each is not None), default=None)


def _stopping(observed: Observed, variant: Variant) -> list[Pod]:
    others = (pod for pod in observed.pods if pod.variant not in (None, variant))
    return [pod for pod in others if is_freeing(observed, pod)]


def is_freeing(observed: Observed, pod: Pod) -> bool:
    return pod.stops_by is not None and observed.seconds_since(pod.stops_by) < STUCK_SECONDS


def _noting_freed(observed: Observed, rollout: Rollout, shortage: Shortage, *, freeing: bool) -> Rollout:
    """The scheduler and the quota take a moment to see that a pod has gone, and their last word is stale until then."""
    freed_at, nudges = None, 0
    if not freeing:
        freed_at = observed.now if rollout.freeing else rollout.freed_at
        if freed_at and shortage.placement is None:
            nudges = math.floor(min(observed.seconds_since(freed_at), _SCHEDULING_SECONDS) / _NUDGE_SECONDS)
    return rollout.model_copy(update={"freeing": freeing, "freed_at": freed_at, "nudges": nudges})
