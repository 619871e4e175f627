"""What routers are told of the two sides, and which revision each pod answers with, for headers and metrics."""

from collections.abc import Mapping
from dataclasses import dataclass

from textgen_operator.children.pod import server_config_of
from textgen_operator.children.service import pods_host
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Ref
from textgen_operator.kube.writes import Write
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.pods import Pod
from textgen_operator.observe.revisions import Settings
from textgen_operator.plan.canary import Canary
from textgen_operator.plan.history import History
from textgen_operator.plan.progress import expected_digest
from textgen_runtime.protocol import router


@dataclass(frozen=True, slots=True, kw_only=True)
class Split:
    """Revisions are named by their numbers."""

    stable: int | None
    canary: router.Canary | None
    revisions: Mapping[str, int]
    """By address, the pods whose revision is not that of their side."""

    def put_into(self, config: router.RouterConfig) -> router.RouterConfig:
        stable = config.stable.model_copy(update={"revision": self.stable})
        return config.model_copy(update={"stable": stable, "canary": self.canary, "revisions": dict(self.revisions)})


def split_of(observed: Observed, history: History, canary: Canary | None, files: Mapping[str, str]) -> Split:
    stable = history.serving or history.candidate
    sides = {names.SERVER: stable.number if stable else None, names.CANARY: canary.revision.number if canary else None}
    numbers = ((pod, _number(pod, history, files)) for pod in observed.pods if pod.variant and not pod.ending)
    others = {pod.ip: number for pod, number in numbers if pod.ip and number and number != sides[pod.component]}
    return Split(
        stable=sides[names.SERVER],
        canary=_for_routers(observed, canary) if canary else None,
        revisions=dict(sorted(others.items())),
    )


def _for_routers(observed: Observed, canary: Canary) -> router.Canary:
    return router.Canary(
        hosts=[pods_host(observed.resource.metadata, names.CANARY)],
        revision=canary.revision.number,
        weight=canary.run.weight,
        served_name=server_config_of(canary.deployed.template).served_name,
    )


def revision_labels(observed: Observed, history: History, files: Mapping[str, str]) -> list[Write]:
    """The label is put on each pod and not on its template, where it would replace the pods."""
    writes = []
    for pod in (*observed.servers, *observed.canaries):
        number = _number(pod, history, files) if observed.has_canary else None
        if pod.ip and (label := str(number) if number else None) != pod.labels.get(names.REVISION_LABEL):
            writes.append(Write.patch(Ref(Kind.POD, pod.name), {"labels": {names.REVISION_LABEL: label}}))
    return writes


def _number(pod: Pod, history: History, files: Mapping[str, str]) -> int | None:
    """A pod that has not taken the settings in its file still has those that its label names, or the serving ones."""
    assert pod.variant
    has_other_settings = pod.runtime and pod.runtime.config_digest not in (None, expected_digest(pod, files))
    labelled = pod.labels.get(names.REVISION_LABEL, "")
    if (has_other_settings or pod.gone) and labelled.isdecimal():
        return int(labelled)
    alike = [each for each in (history.serving, *reversed(history.revisions)) if each and each.label == pod.template]
    if len(alike) > 1 and not has_other_settings:
        settings = Settings.read(files.get(pod.variant.live_file))
        alike = [each for each in alike if each.content.settings.same_as(settings)] or alike
    return alike[0].number if alike else None
