"""A running service, as the commands that call one see it."""

import json
import os
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2
import msgspec

from textgen_cli.console import UserError
from textgen_runtime.loopback import is_loopback

_Client = TypeVar("_Client", httpx2.Client, httpx2.AsyncClient)

KEY_VARIABLE = "TEXTGEN_API_KEY"
_SILENCE = httpx2.Timeout(600, connect=30)
_LARGEST_EVENT = 64 * 2**20  # A constrained answer may come in one piece.
# The first that is among an error's causes gives the words.
_OUTAGES: tuple[tuple[type[Exception], str], ...] = (
    (ssl.SSLCertVerificationError, "its certificate is not trusted; SSL_CERT_FILE names a file of authorities"),
    (ssl.SSLError, "it does not speak HTTPS"),
    (socket.gaierror, "no host has that name"),
    (httpx2.ProxyError, "the proxy that the environment names refuses it"),
    (httpx2.TimeoutException, "it does not answer in time"),
    (httpx2.ConnectError, "nothing is listening there"),
    (httpx2.SSEError, "what it sends is no stream of a reply"),
)


class NotReady(UserError):
    """The service answers, but its model is starting."""


class Refused(UserError):
    """The service will not take the request as it is."""


@dataclass(slots=True)
class Reply:
    """What has arrived of a reply so far."""

    text: str = ""
    reasoning: str = ""
    finish_reason: str | None = None
    scores: dict[str, float] = field(default_factory=dict)
    """The probability of each choice, where they were scored."""
    shortened: bool = False
    dropped: int = 0
    """How many of the oldest messages the service left out, to fit the model's context."""
    notice: str = ""

    @property
    def cut(self) -> bool:
        return self.finish_reason == "length"

    def remarks(self) -> list[str]:
        """What a reader of a finished reply could not tell from its text."""
        unseen = f"the model did not see the {self.dropped} oldest messages"
        remarks = {
            self.notice: bool(self.notice),
            f"{unseen}: with the token limit, they do not fit its context": self.dropped > 0,
            "cut off by the token limit": self.cut,
            "shortened to fit the token limit": self.shortened,
            "the reply is empty": not (self.cut or self.text.strip()),
        }
        return [remark for remark, holds in remarks.items() if holds]

    def ranking(self) -> list[tuple[str, float]]:
        """The choices with their scores, the likeliest first."""
        return sorted(self.scores.items(), key=lambda choice: -choice[1])


class _Delta(msgspec.Struct):
    content: str | None = None
    reasoning_content: str | None = None


class _Choice(msgspec.Struct):
    delta: _Delta
    finish_reason: str | None = None
    choice_scores: dict[str, float] | None = None
    shortened: bool | None = None


class _Chunk(msgspec.Struct):
    choices: list[_Choice] | None = None


class Endpoint:
    def __init__(self, url: str, key: str | None = None) -> None:
        self.url = checked_url(url, "--url").rstrip("/").removesuffix("/v1")
        key = (key or os.environ.get(KEY_VARIABLE, "")).strip()
        if not (key.isascii() and key.isprintable()):
            raise UserError(f"{KEY_VARIABLE} holds a character that a header cannot carry")
        self.headers = {"authorization": f"Bearer {key}"} if key else {}
        parts = urlsplit(self.url)
        named = getproxies().keys() & {parts.scheme, "all"}
        self.proxied = bool(named) and not is_loopback(parts.hostname) and not proxy_bypass(parts.netloc)
        """A proxy would take loopback for its own, and should not see the key and the prompts of a local service."""

    def presets(self) -> list[str]:
        """The names of the service's presets. Asking also proves that the URL and the key work."""
        try:
            with self._client(httpx2.Client) as client:
                response = client.get(f"{self.url}/v1/models", timeout=30)
        except httpx2.HTTPError as error:
            remedy = "start a service with textgen serve, or give the --url of one"
            if self.proxied:
                remedy = "it is asked through the proxy that the environment names: check that, or set NO_PROXY"
            raise UserError(f"{unreachable(self.url, error)}; {remedy}") from None
        _require_success(response)
        try:
            return [card["id"].partition("@")[2] for card in response.json()["data"] if "@" in card["id"]]
        except (ValueError, LookupError, TypeError):
            raise UserError(f"{self.url} is not a textgen service: its /v1/models is no list of models") from None

    def chat(self, body: dict[str, object], reply: Reply) -> Iterator[None]:
        """Fills `reply`, and yields each time that it has grown. Closing the iterator stops the reply."""
        url, body = f"{self.url}/v1/chat/completions", {**body, "stream": True}
        with (
            self._until_finished(reply),
            self._client(httpx2.Client) as client,
            client.stream("POST", url, json=body) as response,
        ):
            if response.status_code != 200:
                response.read()
            for event in _events(response, reply):
                _add(event, reply)
                yield

    async def chat_async(self, body: dict[str, object], reply: Reply) -> None:
        """Fills `reply` as it arrives. Cancelling the call stops the reply."""
        url, body = f"{self.url}/v1/chat/completions", {**body, "stream": True}
        with self._until_finished(reply):
            async with (
                self._client(httpx2.AsyncClient) as client,
                client.stream("POST", url, json=body) as response,
            ):
                if response.status_code != 200:
                    await response.aread()
                async for event in _events(response, reply):
                    _add(event, reply)

    def _client(self, kind: type[_Client]) -> _Client:
        try:
            return kind(
                headers=self.headers, timeout=_SILENCE, verify=httpx2.create_ssl_context(), trust_env=self.proxied
            )
        except (ValueError, ImportError, httpx2.InvalidURL):
            raise UserError("the environment names a proxy that is no HTTP proxy: unset it, or set NO_PROXY") from None

    @contextmanager
    def _until_finished(self, reply: Reply) -> Iterator[None]:
        """Raises unless the stream that is read inside it brings the reply to its end."""
        try:
            yield
        except httpx2.HTTPError as error:
            if not (reply.text or reply.reasoning or reply.finish_reason):
                raise UserError(unreachable(self.url, error)) from None
        if not reply.finish_reason:
            raise UserError(f"the reply broke off: the connection to {self.url} was lost")


def _events(response: httpx2.Response, reply: Reply) -> httpx2.EventSource:
    _require_success(response)
    dropped = response.headers.get("x-textgen-truncated", "")
    reply.dropped = int(dropped) if dropped.isdecimal() else 0
    reply.notice = response.headers.get("x-textgen-notice", "")
    return httpx2.EventSource(response, max_event_size=_LARGEST_EVENT)


def _add(event: httpx2.ServerSentEvent, reply: Reply) -> None:
    if event.data in ("", "[DONE]"):
        return
    try:
        choices = msgspec.json.decode(event.data, type=_Chunk).choices
    except msgspec.DecodeError:
        raise UserError("the reply broke off: the service sent a part of it that cannot be read") from None
    if choices is None:
        raise UserError(explain(200, event.data.encode()))
    for choice in choices:
        reply.text += choice.delta.content or ""
        reply.reasoning += choice.delta.reasoning_content or ""
        if choice.finish_reason:
            reply.finish_reason = choice.finish_reason
            reply.scores, reply.shortened = choice.choice_scores or {}, bool(choice.shortened)


def _require_success(response: httpx2.Response) -> None:
    if response.status_code != 200:
        kind = {400: Refused, 413: Refused, 503: NotReady}.get(response.status_code, UserError)
        raise kind(explain(response.status_code, response.content))


def unreachable(url: str, error: BaseException) -> str:
    """Why a call failed, in our words rather than a library's."""
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    known = (words for kind, words in _OUTAGES if any(isinstance(cause, kind) for cause in causes))
    return f"cannot reach {url}: {next(known, 'it closed the connection without an answer')}"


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
