"""Ports and child processes on this machine."""

import ctypes
import signal
import socket
import sys

from textgen_cli.console import UserError

KEYS_VARIABLE = "TEXTGEN_API_KEYS"
_PR_SET_PDEATHSIG = 1


def free_port(host: str, port: int, flag: str = "--port") -> int:
    """That port if it can be listened on, or for 0 any that can."""
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise UserError(f"cannot listen on {host}:{port} ({cause}): choose another --host or {flag}") from None


def die_with_parent() -> None:
    """For `preexec_fn`: an engine left behind by a killed command would keep the device."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
