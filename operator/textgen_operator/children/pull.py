"""The Job that has a node pull the engine's image. Its pod mounts nothing, has no device, and ends at once."""

from textgen_crds.service import Metadata
from textgen_operator.children.common import without_empty
from textgen_operator.children.derived_pod import job_metadata, without_disk
from textgen_operator.children.job import Step
from textgen_operator.children.overlay import job_fields
from textgen_operator.children.placement import beside_servers, on_node, with_node_label
from textgen_operator.kube import names
from textgen_operator.kube.objects import Manifest, named
from textgen_operator.observe.shape import fetch_of

_DEADLINE_SECONDS = 3600
# With the serving pods' priority, it could evict another workload.
_LEFT_OUT = ("volumes", "priorityClassName")


def pull_on_node(owner: Metadata, server: Manifest, node: str) -> Step:
    """`server` is the template of the serving pods."""
    return _step(owner, server, on_node(node))


def pull_on_likely_node(owner: Metadata, server: Manifest, device_label: str | None) -> Step:
    """For pods that have no node yet. The Job takes no device, so only `device_label` leads it to a node with one."""
    nodes = job_fields(server["spec"]).get("affinity", {})
    return _step(
        owner, server, (with_node_label(nodes, device_label) if device_label else nodes) | beside_servers(owner)
    )


def _step(owner: Metadata, server: Manifest, affinity: Manifest) -> Step:
    given = server["spec"]
    fetch, engine = fetch_of(server), named(given["containers"], names.ENGINE)
    container = {
        "name": names.PULL,
        "image": engine["image"],
        "imagePullPolicy": engine.get("imagePullPolicy"),
        "command": ["python3", "-ISc", "pass"],
        "resources": without_disk(fetch["resources"]),
        "securityContext": fetch["securityContext"],
    }
    spec = {field: value for field, value in job_fields(given).items() if field not in _LEFT_OUT} | {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,  # A deleted pod counts toward a quota for so long.
        "affinity": affinity,
        "containers": [without_empty(container)],
    }
    template = {"metadata": without_empty(job_metadata(owner, server["metadata"], names.PULL)), "spec": spec}
    return Step(owner, names.PULL, template, _DEADLINE_SECONDS, reports=False)
