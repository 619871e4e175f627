"""The service that answers a batch: one that runs already, or a `textgen serve` that lasts as long as the batch."""

import os
import secrets
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from textgen_cli.console import UserError, say
from textgen_cli.endpoint import Endpoint
from textgen_cli.local import KEYS_VARIABLE, die_with_parent, free_port, http_url
from textgen_runtime.engines.launch import LOOPBACK


class Running(NamedTuple):
    endpoint: Endpoint
    lives: Callable[[], bool]
    """Says whether waiting for it still makes sense."""


@dataclass(frozen=True, slots=True)
class Service:
    running: AbstractContextManager[Running]
    """Nothing is started until this is entered."""
    identity: str
    model: str | None = None


def at_url(url: str) -> Service:
    endpoint = Endpoint(url)
    return Service(nullcontext(Running(endpoint, lambda: True)), endpoint.url)


def of_manifest(file: Path, flags: Sequence[str]) -> Service:
    return Service(_serve(file, flags), str(file.absolute()))


def of_model(
    model: str, engine: str | None, accelerator: str | None, python: Path | None, flags: Sequence[str]
) -> Service:
    from textgen_cli import manifest  # It nearly doubles the time that a batch takes to start.

    service = manifest.for_model(model, engine, accelerator, python=python or Path(sys.executable))
    uri = service.spec.model.uri
    return Service(_serve_unsaved(service.model_dump_json(by_alias=True, exclude_none=True), flags), uri, uri)


@contextmanager
def _serve_unsaved(document: str, flags: Sequence[str]) -> Iterator[Running]:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="textgen-", suffix=".json") as file:
        file.write(document)
        file.flush()
        with _serve(Path(file.name), flags) as running:
            yield running


@contextmanager
def _serve(file: Path, flags: Sequence[str]) -> Iterator[Running]:
    port, key = free_port(), secrets.token_hex(16)
    arguments = ["serve", f"--port={port}", "--admin-port=0", *flags, "--", str(file)]
    process = subprocess.Popen(
        [sys.executable, "-m", "textgen_cli", *arguments],
        env={**os.environ, KEYS_VARIABLE: key},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,  # a log line for each row
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        start_new_session=True,
        preexec_fn=die_with_parent,
    )
    ready = threading.Event()
    relay = threading.Thread(target=_relay, args=(process, ready), daemon=True)
    relay.start()
    try:
        while not ready.wait(0.1):
            if process.poll() is not None:
                relay.join(5)
                raise UserError("the service did not start")
        yield Running(Endpoint(http_url(LOOPBACK, port), key), lambda: process.poll() is None)
    finally:
        process.terminate()
        process.wait()


def _relay(process: subprocess.Popen[str], ready: threading.Event) -> None:
    """Prints all that the service says until it is ready, and then only trouble, so as not to break the bar."""
    assert process.stderr
    for line in process.stderr:
        if line.startswith("Ready:"):
            ready.set()
        elif not ready.is_set() or line.startswith(("textgen:", "Not ready:", "Starting the engine again")):
            say(line.rstrip())
