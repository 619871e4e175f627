"""A network namespace that has only loopback, so that nothing run in it can reach another host."""

import contextlib
import os
import shlex
import subprocess
import sys

# The last line holds the namespace until stdin closes. The numbers are SIOCSIFFLAGS and IFF_UP.
_HOLD = """
import fcntl, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
print("up", flush=True)
sys.stdin.read()
"""


class Namespace:
    def __init__(self, prefix):
        self.prefix = prefix
        """Runs the command that follows it in the namespace."""

    def wrapper(self, program, folder):
        """A script in that folder, which runs the program in the namespace."""
        script = folder / program.name
        script.write_text(f'#!/bin/sh\nexec {shlex.join([*self.prefix, str(program)])} "$@"\n')
        script.chmod(0o755)
        return script


@contextlib.contextmanager
def only_loopback():
    made, entered = ([], []) if os.geteuid() == 0 else (["--map-root-user"], ["--user", "--preserve-credentials"])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["unshare", "--net", *made, sys.executable, "-c", _HOLD], **pipes) as holder:
        assert holder.stdout.readline(), "`unshare --net` cannot make a network namespace here"
        yield Namespace(["nsenter", f"--target={holder.pid}", "--net", *entered])
