"""The first process of a rank's engine container. It runs the engine from when the runtime says so until it hangs up.

The vendor's image has none of our files, so this text is in the container's command and needs only Python.
"""

import contextlib
import json
import os
import signal
import socket
import sys
import threading
import time

_GRACE_SECONDS = 10  # Some followers ignore SIGTERM.


def main(port: int, with_group: int, command: list[str]) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    print("textgen: waiting for every rank of the group", flush=True)
    runtime, order = _await_order(port)
    start = json.loads(order)
    env = {**os.environ, **{name: os.environ.get(name) or value for name, value in start["env"].items()}}
    engine = os.posix_spawnp(command[0], command + start["arguments"], env, setpgroup=0)
    stopped = threading.Event()

    def kill(*_: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(engine, signal.SIGKILL)

    def terminate(*_: object) -> None:
        os.kill(engine, signal.SIGTERM)
        signal.alarm(_GRACE_SECONDS)

    def stop_on_hangup() -> None:
        with contextlib.suppress(OSError):
            while runtime.recv(4096):
                pass
        stopped.set()
        kill()

    signal.signal(signal.SIGALRM, kill)
    signal.signal(signal.SIGTERM, terminate)
    threading.Thread(target=stop_on_hangup, daemon=True).start()
    while (ended := os.wait())[0] != engine:  # A container's first process also collects orphans.
        pass
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    kill()
    code = os.waitstatus_to_exitcode(ended[1])
    if stopped.is_set() and code == -signal.SIGKILL:
        print("textgen: stopped with the rest of the group", flush=True)
        return with_group
    code = code if code >= 0 else 128 - code
    with contextlib.suppress(OSError):
        runtime.sendall(b"%d\n" % code)
    return code


def _await_order(port: int) -> tuple[socket.socket, bytes]:
    while True:
        with contextlib.suppress(OSError):
            runtime = socket.create_connection(("127.0.0.1", port))
            if order := runtime.makefile("rb").readline():
                return runtime, order
        time.sleep(0.2)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]))
