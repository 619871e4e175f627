"""A running service, as the commands that call one see it."""

import json
import os
from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass
from urllib.parse import urlsplit

import httpx2

from textgen_cli.console import UserError

KEY_VARIABLE = "TEXTGEN_API_KEY"


class NotReady(UserError):
    """The service answers, but its model is starting."""


@dataclass(frozen=True, slots=True)
class Piece:
    text: str = ""
    reasoning: str = ""
    finish_reason: str | None = None


class Endpoint:
    def __init__(self, url: str, key: str | None = None) -> None:
        self.url = checked_url(url, "--url").rstrip("/").removesuffix("/v1")
        key = (key or os.environ.get(KEY_VARIABLE, "")).strip()
        if not (key.isascii() and key.isprintable()):
            raise UserError(f"{KEY_VARIABLE} holds a character that a header cannot carry")
        self.headers = {"authorization": f"Bearer {key}"} if key else {}

    def presets(self) -> list[str]:
        """Also proves that the URL and the key work."""
        try:
            reply = httpx2.get(f"{self.url}/v1/models", headers=self.headers, timeout=30)
        except httpx2.HTTPError as error:
            raise self._unreachable(error) from None
        if reply.status_code != 200:
            raise (NotReady if reply.status_code == 503 else UserError)(explain(reply.status_code, reply.content))
        try:
            return [card["id"].partition("@")[2] for card in reply.json()["data"] if "@" in card["id"]]
        except (ValueError, LookupError, TypeError):
            raise UserError(f"{self.url} is not a textgen service: its /v1/models is no list of models") from None

    def chat(self, body: dict[str, object]) -> Iterator[Piece]:
        """Closing the iterator stops the reply."""
        url, events = f"{self.url}/v1/chat/completions", _Events()
        try:
            with httpx2.stream("POST", url, json={**body, "stream": True}, headers=self.headers, timeout=600) as reply:
                if reply.status_code != 200:
                    raise UserError(explain(reply.status_code, reply.read()))
                for data in reply.iter_bytes():
                    yield from events.read(data)
        except httpx2.HTTPError as error:
            raise self._unreachable(error) from None
        events.end()

    async def chat_async(self, body: dict[str, object]) -> AsyncGenerator[Piece, None]:
        url, events = f"{self.url}/v1/chat/completions", _Events()
        try:
            async with (
                httpx2.AsyncClient(headers=self.headers, timeout=600) as client,
                client.stream("POST", url, json={**body, "stream": True}) as reply,
            ):
                if reply.status_code != 200:
                    raise UserError(explain(reply.status_code, await reply.aread()))
                async for data in reply.aiter_bytes():
                    for piece in events.read(data):
                        yield piece
        except httpx2.HTTPError as error:
            raise self._unreachable(error) from None
        events.end()

    def _unreachable(self, error: Exception) -> UserError:
        return UserError(f"cannot reach {self.url}: {str(error) or type(error).__name__}")


def checked_url(url: str, flag: str) -> str:
    try:
        parts = urlsplit(url)
        (parts.hostname or "").encode("idna")  # as the resolver will, where `a..b` is no OSError
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.username:
            return url
    except ValueError:
        pass
    raise UserError(f"{flag} must look like http://127.0.0.1:8000")


def require_preset(preset: str | None, presets: list[str]) -> None:
    if preset is not None and preset not in presets:
        known = f"choose one of {', '.join(presets)}" if presets else "the service has none"
        raise UserError(f"there is no preset {preset!r}: {known}")


def explain(status: int, body: bytes) -> str:
    try:
        error = json.loads(body)["error"]
        text = f"{error['code']}: {error['message']}"
    except (ValueError, LookupError, TypeError):
        text = f"HTTP {status}: {body[:200].decode(errors='replace').strip()}"
    return f"{text}; set {KEY_VARIABLE}" if status == 401 else text


class _Events:
    def __init__(self) -> None:
        self._rest, self._finished = b"", False

    def read(self, data: bytes) -> Iterator[Piece]:
        *lines, self._rest = (self._rest + data).split(b"\n")  # not as text, which also has a line end at U+2028
        for event in (line[6:] for line in lines if line.startswith(b"data: {")):
            chunk = json.loads(event)
            if "error" in chunk:
                raise UserError(explain(200, event))
            for choice in chunk["choices"]:
                delta = choice["delta"]
                self._finished |= choice["finish_reason"] is not None
                yield Piece(delta.get("content") or "", delta.get("reasoning_content") or "", choice["finish_reason"])

    def end(self) -> None:
        if not self._finished:
            raise UserError("the reply broke off")
