"""Ports for servers that start later, or stop and start again, while other test processes are picking theirs."""

import contextlib
import socket


@contextlib.contextmanager
def reserved_port():
    """Linux gives it to no one who asks for any free port. It refuses connections until a server names it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]
