"""Following the objects of one kind: a list, then a watch from the list's version, and again when that breaks."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import aclosing
from typing import NoReturn

from textgen_operator.kube.api import FAILURES, Api, ApiError, Selection
from textgen_operator.kube.inventory import Inventory
from textgen_operator.kube.objects import Manifest, name_of

_log = logging.getLogger(__name__)

_PAUSES_SECONDS = (0.1, 1, 2, 4, 8)  # by the number of failures in a row
_NOT_FOUND, _GONE, _TOO_MANY_REQUESTS = 404, 410, 429


class Watch:
    """Calls `changed` with each object that exists, and then at each change, with whether the object is gone.

    It keeps only the names of children. If the API server has forgotten what happened during a gap, every object is
    told of again, but none that was deleted meanwhile.
    """

    def __init__(self, api: Api, selection: Selection, changed: Callable[[Manifest, bool], None]) -> None:
        self.namespace, self.kind, self.inventory = api.namespace, selection.kind, Inventory()
        self._api, self._selection, self._changed = api, selection, changed
        self._version: str | None = None
        self._failures = 0

    async def run(self) -> NoReturn:
        while True:
            try:
                await self._follow(self._version or await self._list())
                self._failures = 0
            except FAILURES as error:
                self._failed(error)
            await asyncio.sleep(_PAUSES_SECONDS[min(self._failures, len(_PAUSES_SECONDS) - 1)])

    async def _list(self) -> str:
        self.inventory = Inventory()
        async for page in self._api.pages(self._selection):
            for each in page["items"] or []:
                self._tell(each, gone=False)
        return self._reached(page)

    async def _follow(self, version: str) -> None:
        async with aclosing(self._api.changes(self._selection, version)) as changes:
            async for type_, manifest in changes:
                if type_ != "BOOKMARK":
                    self._tell(manifest, gone=type_ == "DELETED")
                self._reached(manifest)
                self._failures = 0

    def _tell(self, manifest: Manifest, *, gone: bool) -> None:
        self.inventory.note(manifest, gone)
        try:
            self._changed(manifest, gone)
        except Exception:  # One odd object must not end the watch of all.
            _log.exception("cannot follow a change of %s %s", self.kind.title, name_of(manifest))

    def _reached(self, latest: Manifest) -> str:
        self._version, self.inventory.is_complete = str(latest["metadata"]["resourceVersion"]), True
        return self._version

    def _failed(self, error: Exception) -> None:
        self.inventory.is_complete = False
        status = error.status if isinstance(error, ApiError) else None
        # A list would have every service reconciled, which an API server that is busy can least afford.
        if status not in (None, _TOO_MANY_REQUESTS):
            self._version = None
        # A version that is too old is routine, and a CRD may be missing for good.
        if status != _GONE and not (status == _NOT_FOUND and self._failures):
            _log.warning("cannot watch %s, and will try again: %r", self.kind.plural, error)
        self._failures += 1
