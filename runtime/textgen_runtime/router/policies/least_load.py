"""`leastLoad`: the pod with the fewest open requests."""

from collections.abc import Sequence
from typing import TypeVar

from textgen_runtime.router.policies.target import Target

TargetT = TypeVar("TargetT", bound=Target)


def choose(pods: Sequence[TargetT], turn: int) -> TargetT:
    """`turn` counts requests, so that pods which are equally busy take turns."""
    fewest = min(pod.open for pod in pods)
    equals = [pod for pod in pods if pod.open == fewest]
    return equals[turn % len(equals)]
