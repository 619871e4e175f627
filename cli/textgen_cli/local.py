"""Ports and child processes on this machine."""

import ctypes
import signal
import socket
import sys

from textgen_cli.console import UserError
from textgen_runtime.engines.launch import LOOPBACK

KEYS_VARIABLE = "TEXTGEN_API_KEYS"
_PR_SET_PDEATHSIG = 1


def listen(host: str, port: int, flag: str = "--port") -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise UserError(f"cannot listen on {host}:{port} ({cause}): choose another --host or {flag}") from None


def free_port() -> int:
    """Returns a port that the system gives to nobody else for a minute, while a child process gets ready to use it.

    A closed connection keeps it in TIME_WAIT, which does not stop a server that sets SO_REUSEADDR, as all engines do.
    """
    with listen(LOOPBACK, 0) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return int(probe.getsockname()[1])


def http_url(host: str | None, port: int) -> str:
    return f"http://[{host}]:{port}" if host and ":" in host else f"http://{host or LOOPBACK}:{port}"


def die_with_parent() -> None:
    """For `preexec_fn`: an engine left behind by a killed command would keep the device."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
