"""spec.podTemplate: merging it into a pod that we built."""

from textgen_crds.spec import PodTemplate
from textgen_operator.kube import names
from textgen_operator.kube.objects import Manifest

_KEY_OF_LIST = {"volumeMounts": "mountPath", "ports": "containerPort", "topologySpreadConstraints": "topologyKey"}

# What decides where a pod may run, as whom, and what it can reach. The rest is about serving.
_FOR_JOBS = (
    "automountServiceAccountToken",
    "dnsConfig",
    "dnsPolicy",
    "enableServiceLinks",
    "hostAliases",
    "imagePullSecrets",
    "nodeSelector",
    "priorityClassName",
    "securityContext",
    "serviceAccountName",
    "tolerations",
    "volumes",
)


def over_server(template: Manifest, overlay: PodTemplate) -> Manifest:
    return _merged(template, {"metadata": overlay.metadata.model_dump(), "spec": overlay.spec})


def over_job(template: Manifest, overlay: PodTemplate) -> Manifest:
    """A Job's only container does the work of the init container `fetch`, and so takes that one's settings."""
    given: Manifest = overlay.spec
    spec = job_fields(given)
    (own,) = template["spec"]["containers"]
    fetch = (each for each in given.get("initContainers", []) if each["name"] == names.FETCH)
    spec["containers"] = [each | {"name": own["name"]} for each in fetch]
    return _merged(template, {"metadata": overlay.metadata.model_dump(), "spec": spec})


def job_fields(server: Manifest) -> Manifest:
    """Returns the part of a serving pod's spec that a Job's pod shares."""
    spec = {field: server[field] for field in _FOR_JOBS if field in server}
    if nodes := server.get("affinity", {}).get("nodeAffinity"):
        spec["affinity"] = {"nodeAffinity": nodes}
    return spec


def _merged(ours: Manifest, theirs: Manifest) -> Manifest:
    result = dict(ours)
    for field, value in theirs.items():
        if isinstance(value, dict) and isinstance(ours.get(field), dict):
            result[field] = _merged(ours[field], value)
        elif isinstance(value, list) and isinstance(ours.get(field), list) and all(isinstance(v, dict) for v in value):
            result[field] = _merged_list(ours[field], value, _KEY_OF_LIST.get(field, "name"))
        elif value != {} or field not in ("labels", "annotations"):
            result[field] = value
    return result


def _merged_list(ours: list[Manifest], theirs: list[Manifest], key: str) -> list[Manifest]:
    result = list(ours)
    for entry in theirs:
        same = next((i for i, own in enumerate(result) if key in entry and own.get(key) == entry[key]), None)
        if same is None:
            result.append(entry)
        elif key == "name" and "image" not in result[same]:
            result[same] = entry  # A variable or a volume has one source, so two cannot be merged.
        else:
            result[same] = _merged(result[same], entry)
    return result
