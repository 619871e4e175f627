"""Shared by the Jobs whose pods are derived from the serving pods' template (`server`), and not from the spec."""

from dataclasses import replace

from textgen_crds.service import Metadata
from textgen_operator.children.common import labels
from textgen_operator.children.job import Step
from textgen_operator.children.placement import off_the_pool
from textgen_operator.children.pod_parts import REQUIRED
from textgen_operator.kube import names
from textgen_operator.kube.objects import Manifest, named
from textgen_operator.observe.shape import shape_of
from textgen_runtime.config.defaults import Jobs


def without_disk(resources: Manifest) -> Manifest:
    requests = {name: amount for name, amount in resources.get("requests", {}).items() if name != "ephemeral-storage"}
    return resources | {"requests": requests}


def job_metadata(owner: Metadata, server: Manifest, component: str) -> Manifest:
    """Returns the user's labels and annotations of the serving pods, with our labels for this component."""

    def users(entries: dict[str, str]) -> dict[str, str]:
        return {key: value for key, value in entries.items() if not key.startswith(names.OWN_PREFIXES)}

    own_labels = labels(owner, component)
    return {"labels": users(server["labels"]) | own_labels, "annotations": users(server.get("annotations", {}))}


def off_the_servers_pool(step: Step, server: Manifest, jobs: Jobs) -> Step:
    """Returns the step, free of the serving pods' node pool if they have devices."""
    shape = shape_of(server)
    if not shape.devices:
        return step
    ours = (named(server["spec"]["volumes"], name) for name in (names.STORE, names.SOURCE_VOLUME))
    claims = {each["persistentVolumeClaim"]["claimName"] for each in ours if "persistentVolumeClaim" in each}
    return replace(step, template=off_the_pool(step.template, jobs, claims - shape.one_node_claims))


def beside_claims(template: Manifest, server: Manifest) -> Manifest:
    """Returns a Job's template, held to the node of the pods that have the server's ReadWriteOnce claims."""
    held = {
        key: value for key, value in server["metadata"]["labels"].items() if key.startswith(names.CLAIM_LABEL_PREFIX)
    }
    terms = server["spec"].get("affinity", {}).get("podAffinity", {}).get(REQUIRED)
    if not (held and terms):
        return template
    metadata, spec = template["metadata"], template["spec"]
    return {
        "metadata": metadata | {"labels": metadata["labels"] | held},
        "spec": spec | {"affinity": spec.get("affinity", {}) | {"podAffinity": {REQUIRED: terms}}},
    }
