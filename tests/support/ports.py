"""Ports for servers that start later, or stop and start again, while other test processes are picking theirs."""

import contextlib
import socket


@contextlib.contextmanager
def reserved_port(address="127.0.0.1"):
    """Linux gives it to no one who asks for any free port. It refuses connections until a server names it."""
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((address, 0))
        yield holder.getsockname()[1]
