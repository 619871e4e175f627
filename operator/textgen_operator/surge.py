"""Ending the deadlock of a rollout in which the new pod waits for the device that an old pod holds. Pure.

Giving way costs availability, so it is done only when it will help: the old pod is where the new one may go, and holds
all that the new one lacks.
"""

import re
from typing import NamedTuple

from textgen_crds.spec import Spec
from textgen_operator.memory import KeptTemplate
from textgen_operator.observed import Observed
from textgen_operator.pods import Pod

_SCHEDULING_SECONDS = 15  # The scheduler tries a waiting pod again within 10.


class Surge(NamedTuple):
    template: KeptTemplate
    makes_room: bool
    """A new pod that has no place is about to get one."""
    again_in: float | None


def follow_surge(observed: Observed, spec: Spec, template: KeptTemplate, device: str | None) -> Surge:
    left = _seconds_until_giving_way(observed, spec, template.label, device)
    old = observed.older_than(template.label)
    # Once begun it holds for the whole rollout, or each further pod would wait as long again.
    gives_way = bool(old) and (template.gives_way or (left is not None and left <= 0))
    freeing = left is not None or (gives_way and any(pod.gone for pod in old))
    # Another workload may take what was freed, and the Deployment then stops no further pod.
    freed_at = None if freeing else template.freed_at or (observed.now if template.gives_way else None)
    grace = max(0, _SCHEDULING_SECONDS - (observed.now - freed_at).total_seconds()) if freed_at else 0
    noted = template.model_copy(update={"gives_way": gives_way, "freed_at": freed_at})
    return Surge(noted, makes_room=freeing or grace > 0, again_in=grace or (None if gives_way else left))


def _seconds_until_giving_way(observed: Observed, spec: Spec, template: str, device: str | None) -> float | None:
    """Zero or less when it is time; `None` if no old pod will give way."""
    placed = [pod for pod in observed.servers if pod.unschedulable is None]
    # A replica that has no place already counts as the one that is unavailable, so the Deployment would stop no other.
    if spec.rollout.max_unavailable is not None or len(placed) < spec.replicas:
        return None
    old = [pod for pod in placed if pod.template != template]
    waits = [
        (observed.now - pod.waiting_since).total_seconds()
        for pod in observed.servers
        if pod.template == template and pod.waiting_since and any(_makes_room(each, pod, device) for each in old)
    ]
    return spec.rollout.surge_wait_seconds - max(waits) if waits else None


def _makes_room(old: Pod, new: Pod, device: str | None) -> bool:
    lacking = {name.rstrip(".") for name in re.findall(r"Insufficient ([\w./-]+)", new.unschedulable or "")}
    if device:
        lacking &= {device}  # Nodes without the device may lack anything else as well.
    holds = all(old.requests.get(name, 0) >= new.requests.get(name, 0) for name in lacking)
    return bool(lacking) and holds and old.placement == new.placement
