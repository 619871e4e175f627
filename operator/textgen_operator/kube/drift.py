"""Whether a child needs to be applied. An operator that is idle, or has just restarted, writes nothing.

The API server adds defaults, so a live object never equals ours. Ours being a part of it shows that nothing was changed
by hand; the hash of the last apply shows that we have not since dropped a field.
"""

from textgen_crds.quantity import parse_quantity
from textgen_operator.kube import names
from textgen_operator.kube.objects import Manifest, short_hash


def stamped(desired: Manifest) -> Manifest:
    metadata = desired["metadata"]
    annotations = metadata.get("annotations", {}) | {names.APPLIED: short_hash(desired)}
    return desired | {"metadata": metadata | {"annotations": annotations}}


def differs(desired: Manifest, live: Manifest | None) -> bool:
    return not _is_part_of(desired, live)


def _is_part_of(desired: object, live: object, field: str = "") -> bool:
    if desired == live:
        return True
    if live is None:
        return not desired  # The API server leaves out empty strings and false.
    if isinstance(desired, dict) and isinstance(live, dict):
        if field in ("requests", "limits"):
            return all(_same_quantity(amount, live.get(name)) for name, amount in desired.items())
        return all(_is_part_of(value, live.get(key), key) for key, value in desired.items())
    if isinstance(desired, list) and isinstance(live, list) and any(isinstance(entry, dict) for entry in desired):
        # Others, such as an admission policy, may add entries.
        return all(any(_is_part_of(ours, theirs) for theirs in live) for ours in desired)
    return field == "sizeLimit" and _same_quantity(desired, live)


def _same_quantity(one: object, other: object) -> bool:
    """The API server respells them: 1024Mi comes back as 1Gi."""
    try:
        return parse_quantity(str(one)) == parse_quantity(str(other))
    except ValueError:
        return False
