"""The Jobs: steps that need the model's credentials and no device.

`inspect` resolves the commit and reads the model's sizes, so that the operator needs no Secret and no hub. `fetch`
fills a shared volume. A Job cannot be changed, so its name holds a hash of its pod: a mended spec is a new Job.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from textgen_crds.service import Metadata
from textgen_operator.children.blueprint import Blueprint
from textgen_operator.children.common import child, without_empty
from textgen_operator.children.overlay import over_job
from textgen_operator.children.placement import off_the_pool
from textgen_operator.children.pod_parts import fetch_container, pod_frame, source_volumes, weights_container
from textgen_operator.children.volumes import Volume
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest, short_hash
from textgen_runtime.protocol.weights import inspect_command

INSPECT_DEADLINE_SECONDS = 600
_LAYERS_DEADLINE_SECONDS = 6 * 3600  # Only reading a compressed layer through tells what it holds.


@dataclass(frozen=True, slots=True)
class Step:
    """Work that a Job does. Each attempt at it is a Job of its own."""

    owner: Metadata
    name: str
    template: Manifest
    deadline_seconds: int | None = None
    reports: bool = True
    """Whether its only container leaves an inspection as its termination message."""

    @property
    def containers(self) -> list[str]:
        spec = self.template["spec"]
        return [each["name"] for each in (*spec.get("initContainers", []), *spec["containers"])]

    @property
    def prefix(self) -> str:
        """What the names of all attempts begin with. The attempt's number follows."""
        return f"{self.owner.name}-{self.name}-{short_hash([self.owner.uid, self.template])[:7]}-"

    def job(self, attempt: int = 1) -> Manifest:
        # The operator retries, with a delay that it can show, and without ever giving up.
        spec = {"backoffLimit": 0, "activeDeadlineSeconds": self.deadline_seconds, "template": self.template}
        header = child(self.owner, Kind.JOB, name=f"{self.prefix}{attempt}", component=self.name)
        return header | {"spec": without_empty(spec)}


def inspect_step(design: Blueprint) -> Step:
    container = weights_container(design, names.INSPECT, inspect_command(design.resolved.request))
    template = _template(design, container, source_volumes(design))
    has_layers = design.resolved.request.uri.startswith("oci://")
    deadline = _LAYERS_DEADLINE_SECONDS if has_layers else INSPECT_DEADLINE_SECONDS
    return Step(design.resolved.service.metadata, names.INSPECT, template, deadline)


def fetch_step(design: Blueprint) -> Step:
    template = _template(design, fetch_container(design), [*source_volumes(design), design.store.volume])
    return Step(design.resolved.service.metadata, names.FETCH, template)


def _template(design: Blueprint, container: Manifest, volumes: Sequence[Volume]) -> Manifest:
    template = pod_frame(design, container["name"], volumes)
    template["spec"] |= {"restartPolicy": "Never", "containers": [container]}
    resolved, store = design.resolved, design.store
    template = over_job(template, resolved.service.spec.pod_template)
    if not resolved.device.resource:
        return template
    shared = [each.claim for each in (store.volume, design.source) if each and each.claim and design.is_shared(each)]
    return off_the_pool(template, resolved.defaults.jobs, shared)
