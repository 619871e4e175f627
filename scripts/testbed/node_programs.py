"""The programs of the node, such as its API server, from inside it.

Each has a file with its process id. One that ends while its file is there takes the node with it, and one whose file
was removed first is started again.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from testbed import node_config
from testbed.errors import SetupError

_PIDS = Path("/run/textgen-test-programs")
_RESTART_SECONDS = 60


class Programs:
    """The programs that the node's first process has started and watches."""

    def __init__(self, logs: Path) -> None:
        self._logs = logs
        # The processes are kept, or subprocess would reap them behind our back.
        self._running: dict[int, tuple[str, tuple[str, ...], subprocess.Popen[bytes]]] = {}
        _PIDS.mkdir()

    def start(self, table: Mapping[str, tuple[str, ...]]) -> None:
        for name, arguments in table.items():
            with (self._logs / f"{name}.log").open("a") as output:
                process = subprocess.Popen([name, *arguments], stdin=subprocess.DEVNULL, stdout=output, stderr=output)
            self._running[process.pid] = (name, arguments, process)
            (_PIDS / "next").write_text(str(process.pid))
            (_PIDS / "next").rename(_PIDS / name)

    def reap(self, options: int = 0) -> None:
        """Collect one ended process. Most are orphans, which the kernel hands to the first process."""
        pid, status = os.waitpid(-1, options)
        if pid not in self._running:
            return
        name, arguments, process = self._running.pop(pid)
        process.returncode = os.waitstatus_to_exitcode(status)
        if (_PIDS / name).exists():
            log = self._logs / f"{name}.log"
            tail = log.read_text(errors="replace")[-2000:]
            sys.exit(f"{name} exited with {process.returncode}. The end of {log}:\n{tail}")
        self.start({name: arguments})


def restart(name: str) -> tuple[int, int]:
    """Kills a program, and returns its process ids before and after."""
    file = _PIDS / name
    if not (node_config.MARKER.exists() and file.exists()):
        raise SetupError(f"cannot restart {name}: this is not inside a test cluster that runs it")
    old = int(file.read_text())
    file.unlink()
    os.kill(old, signal.SIGKILL)
    deadline = time.monotonic() + _RESTART_SECONDS
    while not file.exists():
        if time.monotonic() > deadline:
            raise SetupError(f"{name} was not started again within {_RESTART_SECONDS} s")
        time.sleep(0.1)
    return old, int(file.read_text())
