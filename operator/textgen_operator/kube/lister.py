"""Reading a service's children of one kind, at a cost that does not grow with its namespace.

For a list by label, the API server goes through every object of that kind in the namespace. So in a crowded
namespace they are read by name: those that the watch has told of, those found last time, and those written since.
Only what another has just created can be missing, and its event brings another reconcile.
"""

import asyncio
from collections.abc import Iterable, Mapping

from textgen_operator.kube.api import Api
from textgen_operator.kube.inventory import Inventory
from textgen_operator.kube.names import SERVICE_LABEL
from textgen_operator.kube.objects import Kind, Manifest, Ref, name_of
from textgen_operator.kube.watch import Watch
from textgen_operator.kube.work_queue import Key

_OBJECTS_PER_REQUEST = 20  # about as many as the API server goes through for the cost of one more request


class Lister:
    def __init__(self, watches: Iterable[Watch] = ()) -> None:
        self._watches: dict[str | None, list[Watch]] = {}
        for watch in watches:
            self._watches.setdefault(watch.namespace, []).append(watch)
        self._expected: dict[Key, dict[Kind, set[str]]] = {}

    async def children(self, api: Api, key: Key, kind: Kind) -> list[Manifest]:
        label, expected = f"{SERVICE_LABEL}={key.name}", self._expected.setdefault(key, {})
        if (names := self._names(key, kind, expected)) is None:
            found = await api.select(kind, labels=label)
        else:
            lists = (api.select(kind, labels=label, fields=f"metadata.name={name}") for name in sorted(names))
            found = [each for listed in await asyncio.gather(*lists) for each in listed]
        expected[kind] = set(map(name_of, found))
        return found

    def expect(self, key: Key, written: Iterable[Ref]) -> None:
        """The next reconcile reads these, even if it begins before the watch has told of them."""
        expected = self._expected.get(key, {})
        for ref in written:
            if ref.kind in expected:
                expected[ref.kind].add(ref.name)

    def forget(self, key: Key) -> None:
        self._expected.pop(key, None)

    def _names(self, key: Key, kind: Kind, expected: Mapping[Kind, set[str]]) -> set[str] | None:
        """Returns `None` if a list is the cheaper way, or the only sure one."""
        inventories = self._inventories(key.namespace)
        if kind not in inventories:
            return None
        names = {*inventories[kind].names(key), *expected.get(kind, ())}
        crowd = max(each.count(key.namespace) for each in inventories.values())
        return names if crowd > _OBJECTS_PER_REQUEST * (len(names) + 1) else None

    def _inventories(self, namespace: str) -> dict[Kind, Inventory]:
        watches = self._watches.get(namespace) or self._watches.get(None, [])
        return {watch.kind: watch.inventory for watch in watches if watch.inventory.is_complete}
