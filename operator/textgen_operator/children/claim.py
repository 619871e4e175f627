"""The PersistentVolumeClaim of a managed Volume."""

from textgen_crds.service import TextGenService
from textgen_operator import names
from textgen_operator.children.common import child, without_empty
from textgen_operator.objects import Kind, Manifest
from textgen_operator.store import ManagedClaim


def claim(service: TextGenService, wanted: ManagedClaim, live: Manifest | None = None) -> Manifest:
    spec = {
        "accessModes": [wanted.access_mode],
        "storageClassName": wanted.storage_class_name,
        # Someone may have expanded it, and a claim cannot shrink.
        "resources": live["spec"]["resources"] if live else {"requests": {"storage": wanted.size}},
    }
    header = child(service, Kind.CLAIM, name=wanted.name, component=names.STORE, owned=not service.spec.storage.retain)
    return header | {"spec": without_empty(spec)}
