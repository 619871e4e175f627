"""Whether a namespace holds exactly the objects of one settled service. Pure."""

from collections.abc import Mapping, Sequence

from testbed.kube import Json

_ONE_EACH = (
    "textgenservices",
    "deployments",
    "services",
    "configmaps",
    "poddisruptionbudgets",
    "networkpolicies",
    "persistentvolumeclaims",
)
KINDS = (*_ONE_EACH, "jobs", "controllerrevisions", "replicasets", "pods")


def out_of_place(objects: Mapping[str, Sequence[Json]], replicas: int) -> list[str]:
    """`objects` are by plural. Earlier revisions and ReplicaSets are kept, so those need only an owner."""
    wanted = {**dict.fromkeys(_ONE_EACH, 1), "jobs": 0, "pods": replicas}
    found = [
        f"{len(objects[kind])} {kind} in place of {count}"
        for kind, count in wanted.items()
        if len(objects[kind]) != count
    ]
    described = [(kind, each["metadata"]) for kind in KINDS for each in objects[kind]]
    living = {metadata["uid"] for _, metadata in described}
    for kind, metadata in described:
        if "deletionTimestamp" in metadata:
            found.append(f"{kind}/{metadata['name']} is being deleted")
        elif kind != "textgenservices" and not living & {each["uid"] for each in metadata.get("ownerReferences", [])}:
            found.append(f"{kind}/{metadata['name']} has no owner")
    return found
