"""Fetches the adapters that a live config lists, for as long as the engine runs, and removes those that it drops.

It is a container of its own, since it has the credentials that neither the engine nor the front may see. It takes its
orders only from the operator's ConfigMap, so that neither can send it, with those credentials, anywhere else.
"""

import logging
import shutil
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from pydantic import ValidationError

from textgen_runtime.protocol.adapters import Delivery, PinnedAdapter, is_adapter_id
from textgen_runtime.protocol.pod import LiveConfig
from textgen_runtime.protocol.weights import Failure, Reason
from textgen_runtime.weights.errors import WeightsError, redact
from textgen_runtime.weights.lora_inspection import check_against
from textgen_runtime.weights.steps import about, fetch
from textgen_runtime.weights.usage import is_held

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
_AT_ONCE = 2  # Each download may hold 112 MiB of ranges, and a fetcher that ran out of memory would unready its pod.
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 5, 300


def deliver(pin: PinnedAdapter, store: Path, model: Path) -> Delivery:
    """Fetches one adapter into the store, and checks it against the model's files. It raises nothing."""
    try:
        folder = fetch(pin.request, store, revision=pin.commit).folder
        with about(pin.request):
            check_against(folder, model)
    except WeightsError as error:
        return Delivery(failure=error.failure)
    except Exception as error:  # This container's death would make the whole pod unready.
        log.error("%s", redact(traceback.format_exc()))
        message = f"{pin.request.uri}: unexpected {type(error).__name__}: see the fetcher's log, and report it as a bug"
        return Delivery(failure=Failure.of(Reason.INTERNAL_ERROR, redact(message)))
    return Delivery(folder=str(folder))


def post(board: Path, id: str, delivery: Delivery) -> None:
    draft = board / f".{id}.draft"
    draft.write_text(delivery.model_dump_json(), encoding="utf-8")
    draft.replace(Delivery.path(board, id))


def listed_in(folder: Path, template: str) -> list[PinnedAdapter]:
    """Returns the adapters of every live config for this pod template, the last good ones included."""
    pins = []
    for file in folder.glob(f"*{template}*.json"):
        with suppress(ValidationError):  # The front reports that.
            live = LiveConfig.model_validate_json(file.read_bytes())
            pins += [*live.adapters, *live.fallback_adapters]
    return pins


class Fetcher:
    """Each adapter has a store of its own, the folder named for its id, and its `Delivery` lies beside that."""

    def __init__(self, board: Path, model: Path) -> None:
        self._board = board
        self._model = model
        self._turns = threading.Semaphore(_AT_ONCE)
        self._threads: dict[str, threading.Thread] = {}
        self._wanted: dict[str, PinnedAdapter] = {}

    def follow(self, source: Callable[[], Iterable[PinnedAdapter]]) -> NoReturn:
        while True:
            try:
                self.want(source())
            except OSError as error:  # as while the kubelet replaces the ConfigMap's files
                log.warning("Trying again: %s", error)
            time.sleep(POLL_SECONDS)

    def want(self, pins: Iterable[PinnedAdapter]) -> None:
        self._wanted = {pin.id: pin for pin in pins}
        self._threads = {id: thread for id, thread in self._threads.items() if thread.is_alive()}
        present = {path.name.removesuffix(".json") for path in self._board.iterdir()}
        for id in filter(is_adapter_id, present - self._wanted.keys() - self._threads.keys()):
            self._remove(id)
        for id, pin in self._wanted.items():
            if id not in self._threads and not self._is_delivered(id):
                self._threads[id] = threading.Thread(target=self._fetch, args=(pin,), daemon=True)
                self._threads[id].start()

    def _is_delivered(self, id: str) -> bool:
        delivery = Delivery.read(self._board, id)
        return bool(delivery and delivery.folder)

    def _fetch(self, pin: PinnedAdapter) -> None:
        """Goes on until it succeeds or is no longer wanted: a missing repository may yet be made, or be opened."""
        delay = _FIRST_RETRY_SECONDS
        while pin.id in self._wanted:
            with self._turns:
                delivery = deliver(pin, self._board / pin.id, self._model)
            with suppress(OSError):  # On a full disk, the next attempt may find room.
                post(self._board, pin.id, delivery)
                if not delivery.failure:
                    log.info("Fetched the adapter %s at %s", pin.name, pin.commit)
                    return
            log.error("The adapter %s: %s", pin.name, delivery.failure.message if delivery.failure else "disk is full")
            until = time.monotonic() + delay
            while pin.id in self._wanted and time.monotonic() < until:
                time.sleep(POLL_SECONDS)
            delay = min(2 * delay, _LAST_RETRY_SECONDS)

    def _remove(self, id: str) -> None:
        if not is_held(note := Delivery.path(self._board, id)):
            note.unlink(missing_ok=True)
            shutil.rmtree(self._board / id, ignore_errors=True)
