"""The PersistentVolumeClaim of a managed Volume."""

from textgen_crds.service import Metadata
from textgen_operator.children.common import child, without_empty
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest
from textgen_operator.observe.revisions import ManagedClaim


def claim(owner: Metadata, wanted: ManagedClaim, *, retained: bool, live: Manifest | None = None) -> Manifest:
    spec = {
        "accessModes": [wanted.access_mode],
        "storageClassName": wanted.storage_class_name,
        # Someone may have expanded it, and a claim cannot shrink.
        "resources": live["spec"]["resources"] if live else {"requests": {"storage": wanted.size}},
    }
    # A restore drops owners, and only this mark then tells the claim from one that was retained.
    mark = {} if retained else {names.DISPOSABLE: "true"}
    header = child(owner, Kind.CLAIM, name=wanted.name, component=names.STORE, annotations=mark, owned=not retained)
    return header | {"spec": without_empty(spec)}
