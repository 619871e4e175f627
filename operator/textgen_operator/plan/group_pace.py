"""Replacing replicas at a pace, where some are groups. It is a Deployment's arithmetic, with a group for each pod.

The Deployment's own pods are part of it, so a service goes from one node to several, and back, as through any change.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from textgen_operator.children.deployment import Pace
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.pods import Pod
from textgen_operator.observe.shape import Shape


@dataclass(frozen=True, slots=True, kw_only=True)
class Mix:
    kept: frozenset[str]
    """The groups that stay."""
    new_groups: int
    single_pods: int
    """The Deployment's replicas."""


def mix(observed: Observed, pods: Sequence[Pod], single_pods: int, shape: Shape, count: int, pace: Pace) -> Mix:
    """`pods` are the replicas that there are, and `single_pods` how many the Deployment is asked for now."""
    surge, unavailable = pace.counts(count)
    best_first = sorted(pods, key=lambda pod: _worth(observed, pod), reverse=True)
    singles = [pod for pod in best_first if not pod.group][:single_pods]
    if shape.nodes == 1:
        current, old = singles, [pod for pod in best_first if pod.group]
    else:
        current = [pod for pod in best_first if pod.group and pod.variant == shape.variant][:count]
        old = [pod for pod in best_first if pod in singles or (pod.group and pod.variant != shape.variant)]
        if not current:  # No replica goes until the API server has taken a group.
            surge, unavailable = max(surge, 1), 0

    needed = max(0, count - unavailable - sum(pod.ready for pod in current))
    staying = old[:needed]
    kept = frozenset(pod.group for pod in (*current, *staying) if pod.group)
    if shape.nodes == 1:
        return Mix(kept=kept, new_groups=0, single_pods=min(count, max(single_pods, count + surge - len(staying))))
    # The Deployment may be about to make again a pod that it lacks.
    awaited = min(single_pods - len(singles), needed - len(staying))
    room = count + surge - len(staying) - awaited
    return Mix(
        kept=kept,
        new_groups=max(0, min(count, room) - len(current)),
        single_pods=sum(not pod.group for pod in staying) + awaited,
    )


def _worth(observed: Observed, pod: Pod) -> tuple[bool, bool, bool, int, float]:
    """A replica is kept first for being ready, then for having the keys, its nodes, the most requests, and its age."""
    has_keys = pod.variant is not None and pod.variant.enforces(observed.controls.secret)
    return pod.ready, has_keys, pod.has_node, pod.load, observed.seconds_since(pod.created or observed.now)
