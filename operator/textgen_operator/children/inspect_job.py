"""The Job that resolves the revision and reads the model's sizes, so that the operator needs no Secret and no hub.

A Job cannot be changed, so its name holds a hash of its pod: a mended spec is a new Job, at once.
"""

from textgen_operator import names
from textgen_operator.children.common import child, labels, pod_basics, weights_container
from textgen_operator.objects import Kind, Manifest, short_hash
from textgen_runtime.config.resolve import Resolved
from textgen_runtime.config.weights import inspect_command

CONTAINER = "inspect"
_DEADLINE_SECONDS = 600


def inspect_job(resolved: Resolved, attempt: int = 1) -> Manifest:
    # The operator retries, with a delay that it can show, and sooner than a Job would after a long outage.
    spec = {"backoffLimit": 0, "activeDeadlineSeconds": _DEADLINE_SECONDS, "template": _template(resolved)}
    name = f"{name_prefix(resolved)}{attempt}"
    return child(resolved.service, Kind.JOB, name=name, component=names.INSPECT) | {"spec": spec}


def name_prefix(resolved: Resolved) -> str:
    """What the names of all attempts begin with. The attempt's number follows."""
    owner = resolved.service.metadata
    return f"{owner.name}-inspect-{short_hash([owner.uid, _template(resolved)])[:8]}-"


def _template(resolved: Resolved) -> Manifest:
    container = weights_container(resolved, CONTAINER, inspect_command(resolved.request))
    return {
        "metadata": {"labels": labels(resolved.service, names.INSPECT)},
        "spec": pod_basics() | {"restartPolicy": "Never", "containers": [container]},
    }
