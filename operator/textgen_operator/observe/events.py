"""What only Events tell: why a Job has no pod, a claim no volume or a pod no container, and if a node is coming."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

from textgen_operator.kube.objects import Manifest

_WARNINGS = {
    "FailedCreate",
    "FailedBinding",
    "ProvisioningFailed",
    "FailedMount",
    "FailedAttachVolume",
    "FailedCreatePodSandBox",
}
# Whether each reason promises a node. Nominated is Karpenter's, and the others are cluster-autoscaler's.
_PROMISES_A_NODE = {"TriggeredScaleUp": True, "Nominated": True, "NotTriggerScaleUp": False, "FailedScaleUp": False}
_LONGEST_PROVISIONING = timedelta(minutes=15)  # cluster-autoscaler's default for giving up on a node


def latest_warning(events: Sequence[Manifest]) -> str | None:
    messages = [event.get("message", "") for event in sorted(events, key=_seen_at) if event.get("reason") in _WARNINGS]
    # A pod's first mount often fails once, before the kubelet has heard of a new ConfigMap.
    return next((message for message in reversed(messages) if "failed to sync" not in message), None)


def node_is_coming(events: Sequence[Manifest], now: datetime) -> bool:
    latest = _autoscalers_word(events)
    return latest is not None and _PROMISES_A_NODE[latest["reason"]] and now - _seen_at(latest) < _LONGEST_PROVISIONING


def no_node_because(events: Sequence[Manifest]) -> str | None:
    """Returns the autoscaler's objections in one order, since it lists them in another each time."""
    if not (latest := _autoscalers_word(events)) or _PROMISES_A_NODE[latest["reason"]]:
        return None
    objections = re.sub(r"^pod didn't trigger scale-up[^:]*:? *", "", latest.get("message", ""))
    return ", ".join(sorted(objections.split(", "))) or "no node group fits"


def _autoscalers_word(events: Sequence[Manifest]) -> Manifest | None:
    return max((event for event in events if event.get("reason") in _PROMISES_A_NODE), key=_seen_at, default=None)


def _seen_at(event: Manifest) -> datetime:
    """The two Event APIs keep the time in different fields."""
    repeated = (event.get("series") or {}).get("lastObservedTime") or event.get("lastTimestamp")
    return datetime.fromisoformat(repeated or event.get("eventTime") or event["metadata"]["creationTimestamp"])
