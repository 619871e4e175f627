"""Keeps the page and other sites apart.

The server holds the service's key and has no login, and Chainlit takes a WebSocket from any origin. Without this, any
site open in the same browser could use the model.
"""

from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

from textgen_runtime.loopback import is_loopback

_Event = dict[str, Any]
_Receive = Callable[[], Awaitable[_Event]]
_Send = Callable[[_Event], Awaitable[None]]

_POLICY = (
    b"content-security-policy",
    b"default-src 'self' 'unsafe-inline' data:; img-src 'self' data: blob:; "
    b"base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
)


class Guard:
    def __init__(self, app: Callable[[_Event, _Receive, _Send], Awaitable[None]], *, local: bool) -> None:
        self._app, self._local = app, local

    async def __call__(self, scope: _Event, receive: _Receive, send: _Send) -> None:
        async def send_with_policy(event: _Event) -> None:
            if event["type"] == "http.response.start":
                event = {**event, "headers": [*event.get("headers", ()), _POLICY]}
            await send(event)

        headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
        if not (refusal := self._refusal(headers.get(b"host", ""), headers.get(b"origin"))):
            await self._app(scope, receive, send_with_policy)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await send({"type": "http.response.start", "status": 403, "headers": [(b"content-type", b"text/plain")]})
            await send({"type": "http.response.body", "body": refusal.encode()})

    def _refusal(self, host: str, origin: str | None) -> str | None:
        if origin is not None and origin.partition("://")[2] != host:
            return f"Origin {origin} is not this page, {host}. A proxy must pass the Host header on."
        if self._local and not _is_local(host):  # Another site can make its own name resolve to loopback.
            return f"This page listens on loopback: open it as localhost, not as {host}, or give textgen ui a --host."
        return None


def _is_local(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname)
    except ValueError:
        return False
