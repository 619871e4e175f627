"""Putting spec.childMetadata on an object. It is no part of a pod template, where a change would replace the pods.

An object notes which of its keys came from the field. Those alone are changed or removed later, so a key that was
already there, as from podTemplate or service.annotations, wins.
"""

from collections.abc import Mapping

from textgen_crds.child_metadata import ChildMetadata
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest

_FIELDS = ("labels", "annotations")


def with_child_metadata(manifest: Manifest, wanted: ChildMetadata) -> Manifest:
    """Returns the object with these keys. A Job's template gets them too, since it is applied only once."""
    manifest = _extended(manifest, wanted)
    if Kind.of(manifest) is not Kind.JOB:
        return manifest
    return manifest | {"spec": manifest["spec"] | {"template": _extended(manifest["spec"]["template"], wanted)}}


def metadata_patch(metadata: Manifest, wanted: ChildMetadata) -> Manifest:
    """Returns the merge patch that brings an object's metadata in line, which is empty if it is."""
    noted = metadata.get("annotations", {}).get(names.CHILD_METADATA, "").split()
    targets: dict[str, dict[str, str | None]] = {}
    notes = []
    for field, entries in zip(_FIELDS, (wanted.labels, wanted.annotations), strict=True):
        ours = [note.removeprefix(f"{field}:") for note in noted if note.startswith(f"{field}:")]
        free = {key: value for key, value in entries.items() if key in ours or key not in metadata.get(field, {})}
        targets[field] = {**dict.fromkeys(ours), **free}
        notes += [f"{field}:{key}" for key in sorted(free)]
    targets["annotations"][names.CHILD_METADATA] = " ".join(notes) or None
    changes = {field: _changes(metadata.get(field, {}), target) for field, target in targets.items()}
    return {field: entries for field, entries in changes.items() if entries}


def _changes(live: Mapping[str, str], target: Mapping[str, str | None]) -> dict[str, str | None]:
    return {key: value for key, value in target.items() if live.get(key) != value}


def _extended(holder: Manifest, wanted: ChildMetadata) -> Manifest:
    metadata = holder["metadata"]
    added = {field: metadata.get(field, {}) | entries for field, entries in metadata_patch(metadata, wanted).items()}
    return holder | {"metadata": metadata | added}
