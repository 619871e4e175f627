"""From the findings about each pod of a variant to the one that matters most."""

from collections.abc import Mapping
from dataclasses import dataclass

from textgen_crds.status import Phase
from textgen_operator.findings import SERVING, STARTING_POD, Diagnosis, Finding, Severity, worst
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.pods import Pod
from textgen_operator.observe.shape import Shape
from textgen_runtime.protocol.pod import CONFIG_REJECTED, digest

_PHASES = list(Phase)
_RECENT_SECONDS = 30  # how long a pod's end explains why another is starting; routers wait for longer


@dataclass(frozen=True, slots=True)
class Progress:
    finding: Finding
    has_weights: bool
    """Some pod is past its download."""


def progress_of(observed: Observed, diagnosis: Diagnosis, shape: Shape, making_room: Finding | None = None) -> Progress:
    """`making_room` takes the place of the findings about pods that wait for capacity."""
    assert shape.variant
    pods = observed.servers_of(shape.variant)
    findings = [making_room if making_room and _lacks_capacity(pod) else diagnosis.pods[pod.name] for pod in pods]
    has_weights = any(_PHASES.index(each.phase) >= _PHASES.index(Phase.STARTING) for each in findings)
    findings += [diagnosis.claims[name] for name in sorted(shape.claims) if name in diagnosis.claims]
    rejection = observed.deployment.rejections.get(shape.variant) if observed.deployment else None
    if rejection and len(pods) < observed.controls.replicas:
        findings.append(making_room if making_room and rejection.quota else diagnosis.rejections[rejection.by])
    if len(pods) < observed.controls.replicas and all(each is SERVING for each in findings):
        findings.append(STARTING_POD)
    if observed.controls.replicas and STARTING_POD in findings:
        endings = observed.endings_of(shape.variant).items()
        recent = [name for name, ending in endings if observed.seconds_since(ending.at) < _RECENT_SECONDS]
        findings += [diagnosis.pods[name] for name in recent[-1:]]
    return Progress(worst(findings, default=SERVING), has_weights)


def seconds_until_endings_are_old(observed: Observed) -> float | None:
    ages = (observed.seconds_since(pod.ending.at) for pod in observed.pods if pod.variant and pod.ending)
    return max((_RECENT_SECONDS - age for age in ages if age < _RECENT_SECONDS), default=None)


def _lacks_capacity(pod: Pod) -> bool:
    return bool(pod.unschedulable or (pod.rejection and pod.rejection.quota))


def expected_digest(pod: Pod, files: Mapping[str, str]) -> str | None:
    text = files.get(pod.variant.live_file) if pod.variant else None
    return None if text is None else digest(text)


def rejected_settings(pods: list[Pod], files: Mapping[str, str]) -> Finding | None:
    """Returns the cause if one of these pods has refused the live config that `files` holds for it."""
    for pod in pods:
        if pod.runtime and pod.runtime.rejected_digest and pod.runtime.rejected_digest == expected_digest(pod, files):
            message = f"{pod.runtime.rejection}; the pods keep their earlier settings until this is mended"
            return Finding(Phase.READY, CONFIG_REJECTED, message, Severity.FAILED)
    return None


def lags(pod: Pod, files: Mapping[str, str]) -> bool:
    """Whether the pod is known to have neither taken nor rejected its live config."""
    if pod.runtime is None or (expected := expected_digest(pod, files)) is None:
        return False
    return expected not in (pod.runtime.config_digest, pod.runtime.rejected_digest)
