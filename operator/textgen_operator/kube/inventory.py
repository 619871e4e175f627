"""The names of the children of one kind, as a watch has told them."""

from collections import Counter
from collections.abc import Set

from textgen_operator.kube.names import SERVICE_LABEL
from textgen_operator.kube.objects import Manifest, name_of
from textgen_operator.kube.work_queue import Key


def owner_of(child: Manifest) -> Key | None:
    """When a child loses its label, the watch reports it as deleted, with the labels that it had."""
    metadata = child["metadata"]
    label = metadata.get("labels", {}).get(SERVICE_LABEL)
    return Key(metadata["namespace"], label) if label else None


class Inventory:
    def __init__(self) -> None:
        self.is_complete = False
        """Not before the watch has listed them all, nor while it is broken."""
        self._names: dict[Key, set[str]] = {}
        self._counts: Counter[str] = Counter()

    def note(self, child: Manifest, gone: bool) -> None:
        if not (key := owner_of(child)):
            return
        before = self._names.pop(key, set())
        if after := before - {name_of(child)} if gone else before | {name_of(child)}:
            self._names[key] = after
        self._counts[key.namespace] += len(after) - len(before)

    def names(self, key: Key) -> Set[str]:
        return self._names.get(key, frozenset())

    def count(self, namespace: str) -> int:
        return self._counts[namespace]
