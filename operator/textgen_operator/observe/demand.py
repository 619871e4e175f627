"""From the answers of a service's pods and routers, second by second, to what they ask of the autoscaler.

The load's history is in memory alone. An operator that has just started has not seen it stay low, and so removes no
replica for one more `scaleDownSeconds`. The routers remember the last request themselves.
"""

import math
import statistics
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from textgen_crds.scaling import Autoscaling
from textgen_crds.serving import Limits
from textgen_operator.kube import names
from textgen_operator.observe.pods import Pod
from textgen_runtime.protocol.pod import State

_DEFAULT_TARGET = 32
_FULL = 0.8  # of what a replica takes. It turns the rest away, so a higher target could never be passed.
_TOLERANCE = 1.1  # Pods are asked at different moments, so a request that follows another may be counted twice.
_SMOOTHING = timedelta(seconds=4.5)
_SILENCE = timedelta(seconds=30)


@dataclass(frozen=True, slots=True, kw_only=True)
class Demand:
    """Two are equal unless a plan could tell them apart, so that a steady load costs no reconcile."""

    enough: int = 0
    """The replicas for the highest load of the last `scaleDownSeconds`."""
    tolerable: int = 0
    """The fewest that this load would not overrun by much."""
    is_complete: bool = False
    """The load has been known for all of that time."""
    is_idle: bool = False
    """No request has been under way for `zeroAfterSeconds`."""
    is_holding: bool = False
    asked_at: datetime | None = field(default=None, compare=False)
    """When a request was last seen under way."""
    unheard: str | None = None
    """A ready pod that has not answered for a while."""
    is_deaf: bool = False
    """For a while there has been no router to tell of a request."""


class _Sample(NamedTuple):
    at: datetime
    load: int


class Meter:
    def __init__(self, autoscaling: Autoscaling, limits: Limits) -> None:
        self.settings = autoscaling, limits
        self._autoscaling = autoscaling
        asked = autoscaling.target_concurrency or min(_DEFAULT_TARGET, limits.max_concurrency)
        self._target = min(asked, _FULL * (limits.max_concurrency + limits.max_queue))
        self._recent: deque[_Sample] = deque()
        self._peaks: deque[_Sample] = deque()  # Each is higher than all that follow it.
        self._known_since: datetime | None = None
        self._silent_since: datetime | None = None
        self._deaf_since: datetime | None = None
        self._asked_at: datetime | None = None
        self._active_at: datetime | None = None

    def measure(self, now: datetime, pods: Sequence[Pod]) -> Demand:
        """`pods` are all of the service's, with their latest answers. Those that are stopping have requests too."""
        routers = [pod.router for pod in pods if pod.router]
        # What a pod generates while it warms is no caller's.
        serving = [pod for pod in pods if pod.runtime and pod.runtime.state in (State.READY, State.DRAINING)]
        held = sum(router.held for router in routers)
        if held or any(router.relaying for router in routers) or any(pod.load for pod in serving):
            self._asked_at = self._active_at = now
        for router in routers:
            rest = router.up_seconds if router.idle_seconds is None else router.idle_seconds
            self._active_at = max(filter(None, [self._active_at, now - timedelta(seconds=rest)]))

        listening = (pod for pod in pods if pod.ready and not pod.gone and (pod.variant or pod.is_router))
        silent = min((pod.name for pod in listening if pod.answer is None), default=None)
        self._known_since = None if silent else self._known_since or now
        self._silent_since = (self._silent_since or now) if silent else None
        sleeps = self._autoscaling.zero_after_seconds
        self._deaf_since = (self._deaf_since or now) if sleeps and not routers else None
        is_idle = bool(sleeps and routers and not silent) and _lasted(self._active_at, now, timedelta(0, sleeps or 0))

        if is_idle:  # A service wakes to the load that it then finds.
            self._peaks.clear()
        peak = self._peak(now, held + sum(pod.load for pod in serving if pod.component == names.SERVER))
        return Demand(
            enough=self._replicas(peak / self._target),
            tolerable=self._replicas(peak / self._target / _TOLERANCE),
            is_complete=_lasted(self._known_since, now, timedelta(seconds=self._autoscaling.scale_down_seconds)),
            is_idle=is_idle,
            is_holding=held > 0,
            asked_at=self._asked_at,
            unheard=silent if _lasted(self._silent_since, now, _SILENCE) else None,
            is_deaf=_lasted(self._deaf_since, now, _SILENCE),
        )

    def _peak(self, now: datetime, load: int) -> int:
        """A load counts once it has been there for most of a few seconds: a shorter burst is over before any pod."""
        _append(self._recent, _Sample(now, load), _SMOOTHING)
        lasting = statistics.median_low(sample.load for sample in self._recent)
        while self._peaks and self._peaks[-1].load <= lasting:
            self._peaks.pop()
        _append(self._peaks, _Sample(now, lasting), timedelta(seconds=self._autoscaling.scale_down_seconds))
        return self._peaks[0].load

    def _replicas(self, share: float) -> int:
        return max(1, min(math.ceil(round(share, 6)), self._autoscaling.max_replicas or 1))


def _append(samples: deque[_Sample], newest: _Sample, span: timedelta) -> None:
    samples.append(newest)
    while newest.at - samples[0].at > span:
        samples.popleft()


def _lasted(since: datetime | None, now: datetime, span: timedelta) -> bool:
    return since is not None and now - since >= span
