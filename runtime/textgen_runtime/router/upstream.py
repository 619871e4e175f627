"""Sends a caller's request on, as it came but for the headers that concern only one connection."""

from collections.abc import Awaitable

from textgen_runtime.http.client import Client, Response
from textgen_runtime.http.exchange import Exchange

# Short, because nothing answers at the address of a pod that is gone, and another pod can be tried.
_CONNECT_SECONDS = 3
OF_ONE_CONNECTION = frozenset(
    (
        *(b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"upgrade", b"http2-settings"),
        *(b"content-length", b"transfer-encoding", b"te", b"trailer", b"expect", b"host"),
    )
)


def client_for(host: str, port: int) -> Client:
    return Client(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}", _CONNECT_SECONDS)


def send(
    client: Client, exchange: Exchange, without: frozenset[bytes] = OF_ONE_CONNECTION, added: bytes = b""
) -> Awaitable[Response]:
    """Gives the response once its head is in. Use it as a context manager: leaving early ends the pod's work."""
    fields = b"".join([b"%b: %b\r\n" % field for field in exchange.headers.items() if field[0] not in without]) + added
    # The parser cannot be told that a reply has no body, so the body is asked for, and Exchange leaves it out.
    method = "GET" if exchange.method == "HEAD" else exchange.method
    target = exchange.path.encode("latin-1") + (exchange.query and b"?" + exchange.query)
    return client.request(method.encode(), target, fields, exchange.body)
