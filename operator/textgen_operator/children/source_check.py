"""The Job that asks whether a pod template's source still has the files of its revision. It downloads no weights."""

from textgen_crds.service import Metadata
from textgen_operator.children.common import without_empty
from textgen_operator.children.derived_pod import beside_claims, job_metadata, without_disk
from textgen_operator.children.job import INSPECT_DEADLINE_SECONDS, Step
from textgen_operator.children.overlay import job_fields
from textgen_operator.children.pod_parts import literal
from textgen_operator.kube import names
from textgen_operator.kube.objects import Manifest
from textgen_operator.observe.shape import fetch_of, request_of
from textgen_runtime.protocol.weights import claim_of, inspect_command


def source_check_step(owner: Metadata, server: Manifest, component: str) -> Step:
    """`server` is the template of the serving pods. Its own image and credentials ask, as a new pod's would."""
    given = server["spec"]
    fetch, request = fetch_of(server), request_of(server)
    is_claim = claim_of(request.uri) is not None
    if is_claim:
        request = request.model_copy(update={"revision": None, "expected_revision": request.revision})
    mounts = [mount for mount in fetch["volumeMounts"] if mount["name"] != names.STORE]
    container = fetch | {
        "name": names.INSPECT,
        "command": literal(inspect_command(request)),
        "resources": without_disk(fetch["resources"]),
        "volumeMounts": mounts,
    }
    spec: Manifest = job_fields(given) | {
        "restartPolicy": "Never",
        "volumes": [volume for volume in given["volumes"] if any(volume["name"] == each["name"] for each in mounts)],
        "containers": [without_empty(container)],
    }
    template = {
        "metadata": without_empty(job_metadata(owner, server["metadata"], component)),
        "spec": without_empty(spec),
    }
    return Step(owner, component, beside_claims(template, server) if is_claim else template, INSPECT_DEADLINE_SECONDS)
