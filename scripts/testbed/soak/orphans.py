"""Whether a namespace holds exactly the objects of one settled service. Pure."""

from collections.abc import Mapping, Sequence

from testbed.kube import Json

_ONE_EACH = ("textgenservices", "deployments", "configmaps", "persistentvolumeclaims")
_ONE_MORE_FOR_A_GROUP = ("services", "networkpolicies")
KINDS = (
    *_ONE_EACH,
    *_ONE_MORE_FOR_A_GROUP,
    *("poddisruptionbudgets", "jobs", "controllerrevisions", "replicasets", "statefulsets", "pods"),
)


def out_of_place(objects: Mapping[str, Sequence[Json]], replicas: int, nodes: int = 1) -> list[str]:
    """`objects` are by plural. Earlier revisions and ReplicaSets are kept, so those need only an owner."""
    groups = replicas if nodes > 1 else 0
    wanted = {
        **dict.fromkeys(_ONE_EACH, 1),
        **dict.fromkeys(_ONE_MORE_FOR_A_GROUP, 1 + groups),
        "poddisruptionbudgets": int(replicas > 1),
        "jobs": 0,
        "statefulsets": groups,
        "pods": replicas * nodes,
    }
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
