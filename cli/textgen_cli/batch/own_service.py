"""`-f FILE`: a `textgen serve` that lasts as long as the batch."""

import os
import secrets
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from textgen_cli.console import UserError, say
from textgen_cli.endpoint import Endpoint
from textgen_cli.local import KEYS_VARIABLE, die_with_parent, free_port, http_url
from textgen_runtime.engines.launch import LOOPBACK


@contextmanager
def own_service(file: Path, flags: Sequence[str]) -> Iterator[tuple[Endpoint, Callable[[], bool]]]:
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
        yield Endpoint(http_url(LOOPBACK, port), key), lambda: process.poll() is None
    finally:
        process.terminate()
        process.wait()


def _relay(process: subprocess.Popen[str], ready: threading.Event) -> None:
    """All that it says until it is ready; after that, only trouble, since the progress bar has the terminal."""
    assert process.stderr
    for line in process.stderr:
        if line.startswith("Ready:"):
            ready.set()
        elif not ready.is_set() or line.startswith(("textgen:", "Not ready:", "Starting the engine again")):
            say(line.rstrip())
