"""The engine as a child process: what the kubelet does for a pod's `engine` container, done on this machine."""

import asyncio
import contextlib
import os
import re
import signal
import subprocess
from collections import deque
from pathlib import Path

from textgen_cli.console import UserError
from textgen_cli.local import die_with_parent
from textgen_cli.machine import require_program
from textgen_runtime.engines.failures import explain_exit
from textgen_runtime.engines.launch import Command, Launch
from textgen_runtime.protocol.pod import State
from textgen_runtime.server.lifecycle import Lifecycle
from textgen_runtime.server.log import say

_STOP_SECONDS = 10
_REMEMBERED_LINES = 500


def installed_version(python: Path, launch: Launch) -> str | None:
    """The engine's version in that environment, if it says one. Asked before a download that may take an hour."""
    require_program(python)
    engine = launch.launcher.name
    question = (
        "import importlib.metadata, importlib.util, sys; print(importlib.metadata.version(sys.argv[1])); "
        "sys.exit(not all(map(importlib.util.find_spec, sys.argv[2:])))"
    )
    answer = subprocess.run(
        [python, "-c", question, engine, *launch.launcher.modules],
        env={**os.environ, **launch.env},
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
    )
    if answer.returncode != 0:
        raise UserError(
            f'{engine} is not installed for {python}: run `pip install ".[{engine}]"` in the checkout, '
            "or use --engine-python or --engine-url"
        )
    found = re.match(r"\d+\.\d+\.\d+", answer.stdout)
    return found[0] if found else None


async def supervise(command: Command, lifecycle: Lifecycle) -> None:
    """Runs the engine until cancelled. One that dies or hangs is started again, if it had got as far as serving."""
    while True:
        log: deque[str] = deque(maxlen=_REMEMBERED_LINES)
        process = await asyncio.create_subprocess_exec(
            *command.argv,
            env={**os.environ, **command.env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # or Ctrl-C would reach it before its requests have finished
            preexec_fn=die_with_parent,
        )
        relay = asyncio.create_task(_relay(process, log))
        try:
            served = await _watch(process, lifecycle)
        finally:
            code = await _stop(process, at_once=lifecycle.hung)
            await asyncio.wait([relay], timeout=1)
            relay.cancel()
        known = explain_exit(code, "\n".join(log))
        cause = f"the engine exited with status {code}" + (f"; {known.message}" if known else "")
        if not served:
            raise UserError(cause if known else f"{cause}; its last lines are above")
        say(f"Starting the engine again: {cause}")
        # The front must see that the old one is gone, or it would not warm the new one.
        while lifecycle.state is not State.STARTING:
            await lifecycle.changed()


async def _watch(process: asyncio.subprocess.Process, lifecycle: Lifecycle) -> bool:
    """Until it exits or hangs. Returns whether it ever served."""
    served = False
    while process.returncode is None and not lifecycle.hung:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(lifecycle.changed(), 0.25)
        served |= lifecycle.state is State.READY
    return served


async def _stop(process: asyncio.subprocess.Process, *, at_once: bool) -> int:
    if process.returncode is None and not at_once:
        process.terminate()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _STOP_SECONDS)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)  # its workers too, which would keep the device
    return await process.wait()


async def _relay(process: asyncio.subprocess.Process, log: deque[str]) -> None:
    assert process.stdout
    rest = b""
    while data := await process.stdout.read(65536):
        *lines, rest = (rest + data).replace(b"\r", b"\n").split(b"\n")
        for line in filter(None, lines):
            log.append(line.decode(errors="replace"))
            say(f"engine | {log[-1]}")
