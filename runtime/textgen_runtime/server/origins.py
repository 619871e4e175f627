"""Which web pages may call the API from a browser."""

import ipaddress
import re
from collections.abc import Callable, Sequence
from urllib.parse import urlsplit

from textgen_runtime.http.errors import ApiError, quoted
from textgen_runtime.http.exchange import Exchange
from textgen_runtime.loopback import is_loopback

_ORIGIN = re.compile(r"[!-~]{1,300}")
_HEADER_NAMES = re.compile(rb"[\w ,.-]{1,4096}")
_EXPOSED = (
    "retry-after, request-id, x-request-id, "
    "x-textgen-attempts, x-textgen-notice, x-textgen-revision, x-textgen-truncated"
)
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_LOCAL_DOMAINS = (".localhost", ".localdomain", ".local", ".internal")
_PREFLIGHT_SECONDS = "600"


class Origins:
    def __init__(self, listed: Callable[[], Sequence[str]]) -> None:
        self._listed = listed
        self.on_loopback = False
        """The browser is then a way in for sites that could not reach the port themselves."""

    def require_own_name(self, exchange: Exchange) -> None:
        """A site can make its own name resolve to loopback, and the browser then takes us for that site."""
        if self.on_loopback and not _is_ours(host := _host(exchange)) and not self._lists_host(host):
            remedy = "call it as localhost, or add the address that it is called by to service.corsOrigins"
            raise ApiError("origin_not_allowed", f"this server is on loopback, and is not {quoted(host)}: {remedy}")

    def screen(self, exchange: Exchange, *, keyed: bool) -> None:
        """Lets a listed page read the reply. Raises ApiError for a page that must not be served at all."""
        if (origin := exchange.headers.get(b"origin")) is None:
            return
        page = origin.decode("latin-1")
        exchange.reply_headers["vary"] = "origin"
        if self._lists(page):
            exchange.reply_headers["access-control-allow-origin"] = page
            exchange.reply_headers["access-control-expose-headers"] = _EXPOSED
        elif is_preflight(exchange) or (
            self._guards(exchange, keyed=keyed) and not _is_own_page(page, exchange, keyed=keyed)
        ):
            cause = f"pages from {quoted(page)} may not call this service: add that to service.corsOrigins"
            raise ApiError("origin_not_allowed", cause)

    def _guards(self, exchange: Exchange, *, keyed: bool) -> bool:
        """`kubectl port-forward` also arrives on loopback. On other addresses, a gateway may have allowed the page."""
        reached_at = exchange.outlet.transport.get_extra_info("sockname") or (None,)
        return self.on_loopback or (not keyed and is_loopback(reached_at[0]))

    def _lists(self, page: str) -> bool:
        return bool(_ORIGIN.fullmatch(page)) and any(_as_sent(each) in ("*", page) for each in self._listed())

    def _lists_host(self, host: str) -> bool:
        return any(each == "*" or _as_sent(each).partition("://")[2] == host for each in self._listed())


def is_preflight(exchange: Exchange) -> bool:
    headers = exchange.headers
    return exchange.method == "OPTIONS" and b"origin" in headers and b"access-control-request-method" in headers


def answer_preflight(exchange: Exchange) -> None:
    """For a page that has passed `screen`. It may send any header, since each client library has its own."""
    headers = exchange.reply_headers
    headers["access-control-allow-methods"] = "GET, POST"
    headers["access-control-max-age"] = _PREFLIGHT_SECONDS
    headers["vary"] = "origin, access-control-request-headers"
    if _HEADER_NAMES.fullmatch(asked := exchange.headers.get(b"access-control-request-headers", b"")):
        headers["access-control-allow-headers"] = asked.decode()
    if b"access-control-request-private-network" in exchange.headers:
        headers["access-control-allow-private-network"] = "true"
    exchange.reply(200, b"", "text/plain")


def _is_own_page(page: str, exchange: Exchange, *, keyed: bool) -> bool:
    host = _host(exchange)
    return page.partition("://")[2] == host and (keyed or _is_ours(host))


def _host(exchange: Exchange) -> str:
    return exchange.headers.get(b"host", b"").decode("latin-1").lower()


def _as_sent(origin: str) -> str:
    """As a browser writes it."""
    origin = origin.lower().removesuffix("/")
    return origin.removesuffix(_DEFAULT_PORTS.get(origin.partition(":")[0], ""))


def _is_ours(host: str) -> bool:
    """Whether no site can own this name: it is an address, has no domain, or is reserved for local use."""
    if host.startswith("127.0.0.1:"):
        return True
    try:
        name = (urlsplit(f"//{host}").hostname or "").removesuffix(".")
        return "." not in name or name.endswith(_LOCAL_DOMAINS) or bool(ipaddress.ip_address(name))
    except ValueError:
        return False
