"""The Job that removes unused models from a shared claim, or from one node's cache."""

from collections.abc import Collection

from textgen_crds.service import Metadata
from textgen_operator.children.common import without_empty
from textgen_operator.children.derived_pod import beside_claims, job_metadata, off_the_servers_pool, without_disk
from textgen_operator.children.job import Step
from textgen_operator.children.overlay import job_fields
from textgen_operator.children.placement import on_node
from textgen_operator.children.volumes import STORE_PATH
from textgen_operator.kube import names
from textgen_operator.kube.objects import Manifest, named
from textgen_operator.observe.shape import fetch_of, store_volume_of
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.protocol.weights import sweep_command

_DEADLINE_SECONDS = 900  # The list of models in use must not grow stale while the pod waits.


def sweep_step(
    owner: Metadata, server: Manifest, defaults: Defaults, *, days: int, in_use: Collection[str], node: str | None
) -> Step:
    """`server` is the template of the serving pods. Their image may be older than this step, so the chart's runs it."""
    fetch = fetch_of(server)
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
    spec: Manifest = job_fields(server["spec"]) | {
        "restartPolicy": "Never",
        "volumes": [store_volume_of(server)],
        "containers": [container],
    }
    template = {"metadata": without_empty(job_metadata(owner, server["metadata"], names.SWEEP)), "spec": spec}
    if node:
        spec["affinity"] = on_node(node)
        return Step(owner, names.SWEEP, template, _DEADLINE_SECONDS, reports=False)
    step = Step(owner, names.SWEEP, beside_claims(template, server), _DEADLINE_SECONDS, reports=False)
    return off_the_servers_pool(step, server, defaults.jobs)
