"""The Job that removes unused models from a shared claim, or from one node's cache."""

from collections.abc import Collection

from textgen_crds.service import Metadata
from textgen_operator.children.common import without_empty
from textgen_operator.children.derived_pod import beside_claims, job_metadata, placed, without_disk
from textgen_operator.children.job import Step
from textgen_operator.children.overlay import job_fields
from textgen_operator.children.placement import on_node
from textgen_operator.children.volumes import STORE_PATH
from textgen_operator.kube import names
from textgen_operator.kube.objects import Manifest, named
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.protocol.weights import sweep_command

_DEADLINE_SECONDS = 900  # The list of models in use must not grow stale while the pod waits.


def sweep_step(
    owner: Metadata, server: Manifest, defaults: Defaults, *, days: int, in_use: Collection[str], node: str | None
) -> Step:
    """`server` is the template of the serving pods. Their image may be older than this step, so the chart's runs it."""
    given = server["spec"]
    fetch = named(given["initContainers"], names.FETCH)
    container = {
        "name": names.SWEEP,
        "image": defaults.runtime_image,
        "imagePullPolicy": defaults.runtime_pull_policy,
        "command": sweep_command(STORE_PATH, days, in_use),
        "resources": without_disk(fetch["resources"]),
        "securityContext": fetch["securityContext"],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [named(fetch["volumeMounts"], names.STORE)],
    }
    spec: Manifest = job_fields(given) | {
        "restartPolicy": "Never",
        "volumes": [named(given["volumes"], names.STORE)],
        "containers": [container],
    }
    if node:
        spec["affinity"] = on_node(node)
    template = {"metadata": without_empty(job_metadata(owner, server["metadata"], names.SWEEP)), "spec": spec}
    step = Step(
        owner, names.SWEEP, template if node else beside_claims(template, server), _DEADLINE_SECONDS, reports=False
    )
    return step if node else placed(step, server, defaults.jobs)
