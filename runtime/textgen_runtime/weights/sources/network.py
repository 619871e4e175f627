"""What HTTP sources share: whom to trust, how long to wait, and what to say when the answer is bad or missing."""

import logging
import os
import re
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2
from pydantic import ValidationError

from textgen_runtime.protocol.weights import Reason
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.retry import seconds_from
from textgen_runtime.weights.sources import ranges
from textgen_runtime.weights.sources.authorities import trusting_context
from textgen_runtime.weights.sources.rate_limits import seconds_to_wait

CONNECT_SECONDS = 5  # for each of a host's addresses
ANSWER_SECONDS = 10
_STALL_VARIABLE = "TEXTGEN_STALL_SECONDS"
_UNTRUSTED = "CERTIFICATE_VERIFY_FAILED"


def checked_endpoint(endpoint: str) -> str:
    try:
        parts = urlsplit(endpoint)
        # A password with an unescaped slash ends the host early, and would travel as a path.
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        valid = valid and "@" not in parts.path and not (parts.query or parts.fragment) and " " not in endpoint
        httpx2.URL(endpoint)
    except (ValueError, httpx2.InvalidURL):
        valid = False
    if not valid:
        shown = endpoint.rpartition("@")[2].partition("?")[0]
        message = f"the endpoint {shown!r} is not valid: write https://host[:port], with any credentials URL-encoded"
        raise WeightsError(Reason.INVALID_SOURCE, message)
    return endpoint.rstrip("/")


def may_get_login(endpoint: str, *own_hubs: str | None) -> bool:
    """A manifest may be anyone's, so a saved login goes only to the hub itself or to the one in the user's settings."""
    return endpoint.lower() in {hub.rstrip("/").lower() for hub in own_hubs if hub}


def checked_secret(variable: str, value: str | None) -> str | None:
    """Without the newline that `echo | base64` leaves in a Secret."""
    value = (value or "").strip()
    if value and not re.fullmatch(r"[!-~]+", value):
        raise WeightsError(Reason.BAD_CREDENTIALS, f"{variable} holds a space or an odd character: copy it again")
    return value or None


def how_to_set(variables: str) -> str:
    return f"set {variables} (on a cluster, in the Secret that model.credentialsSecretRef names)"


@dataclass(frozen=True, slots=True)
class Patience:
    """How many seconds of silence a server is allowed."""

    answer: float
    stall: int
    stall_variable: str

    @classmethod
    def from_environment(cls, stall_variable: str = _STALL_VARIABLE, answer_variable: str | None = None) -> Self:
        """Takes the variables of a hub's own client. Ours wins over them."""
        if os.getenv(_STALL_VARIABLE) or not os.getenv(stall_variable):
            stall_variable = _STALL_VARIABLE
        answer = seconds_from(answer_variable, 0) if answer_variable and os.getenv(answer_variable) else ANSWER_SECONDS
        return cls(answer, seconds_from(stall_variable, 20), stall_variable)

    def stalled(self, file: ModelFile) -> WeightsError:
        message = f"no byte of {file.path} came for {self.stall} s: check the network, or raise {self.stall_variable}"
        return WeightsError(Reason.DOWNLOAD_STALLED, message)


class Client(httpx2.Client):
    """Takes its proxy and authorities from the environment, and never waits for ever."""

    def __init__(self, patience: Patience) -> None:
        logging.getLogger("httpx2").setLevel(logging.WARNING)  # At INFO it prints each signed URL.
        self._patience = patience
        self._redirects: dict[str, httpx2.URL] = {}
        roots, timeout = trusting_context(), httpx2.Timeout(patience.answer, connect=CONNECT_SECONDS)
        try:
            super().__init__(verify=roots, follow_redirects=True, timeout=timeout)
        except (ValueError, ImportError, httpx2.InvalidURL):
            raise invalid_proxy() from None

    def download(
        self,
        url: str,
        headers: Mapping[str, str],
        check: Callable[[httpx2.Response], object],
        file: ModelFile,
        offset: int,
        end: int | None,
    ) -> Iterator[bytes]:
        """Yields a range of a file. `check` raises for a refusal by the server itself, as against its storage."""
        try:
            with closing(self._opened(url, headers, ranges.asking(file, offset, end))) as response:
                if _is_from_storage(response) and not response.is_success:
                    raise _storage_refusal(response, file)
                check(response)
                stated = response.headers.get("Content-Range")
                yield from ranges.from_offset(response.iter_bytes(), file, offset, response.status_code, stated)
        except httpx2.ReadTimeout:
            raise self._patience.stalled(file) from None

    def _opened(self, url: str, headers: Mapping[str, str], wanted: Mapping[str, str]) -> httpx2.Response:
        """A hub counts each request against its rate limit, so later ranges go straight to where it last pointed."""

        def get(target: str | httpx2.URL, own: Mapping[str, str]) -> httpx2.Response:
            timeout = httpx2.Timeout(self._patience.stall, connect=CONNECT_SECONDS)
            # A range counts encoded bytes, so there must be no encoding.
            sent = {**own, **wanted, "Accept-Encoding": "identity"}
            return self.send(self.build_request("GET", target, headers=sent, timeout=timeout), stream=True)

        if storage := self._redirects.get(url):
            with suppress(httpx2.RequestError):
                if (response := get(storage, {"User-Agent": headers.get("user-agent", "textgen")})).is_success:
                    return response
                response.close()
            self._redirects.pop(url, None)  # The signature has expired, or held only for one range.
        response = get(url, headers)
        if response.status_code == 206 and _is_from_storage(response):
            self._redirects[url] = response.url
        return response


def _is_from_storage(response: httpx2.Response) -> bool:
    """A hub that redirects to its own new address still speaks for itself, and marks its refusals."""
    moved = bool(response.history) and response.history[0].url.netloc != response.url.netloc
    return moved and "X-Error-Code" not in response.headers


def _storage_refusal(response: httpx2.Response, file: ModelFile) -> WeightsError:
    """The storage never gets our credentials, so they cannot be the remedy."""
    host, status = response.url.netloc.decode(), response.status_code
    if status in (404, 410):
        return listed_but_absent(f"the server that redirects to {host}", file.path)
    if status not in (400, 401, 403):
        return refusal(response, "use a mirror")
    return WeightsError(
        Reason.STORAGE_REFUSED,
        f"access was granted, but the storage at {host} refuses the link to {file.path} (HTTP {status}): "
        "allow that host in the firewall or proxy, or set model.endpoint to a mirror",
    )


@contextmanager
def explained(unexpected_answer: str) -> Iterator[None]:
    """Turns a silent server, and a client's stumble over an answer that it did not expect, into our errors."""
    try:
        yield
    except httpx2.RequestError as error:
        raise no_answer(str(error.request.url), _cause(error)) from None
    except ValidationError as error:
        message = f"the listing is refused ({error.errors()[0]['msg']}): check model.uri and model.endpoint"
        raise WeightsError(Reason.UNUSABLE_MODEL, message) from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise WeightsError(Reason.INVALID_SOURCE, f"{unexpected_answer}: check model.endpoint, and any proxy") from None


def refusal(response: httpx2.Response, credentials: str) -> WeightsError:
    host = response.url.netloc.decode()  # perhaps the hub's storage
    return refused(host, response.status_code, response.headers, credentials)


def refused(server: str, status: int, headers: Mapping[str, str], credentials: str) -> WeightsError:
    """`credentials` is the remedy for a denial. Quotes nothing that the server wrote, which could repeat a secret."""
    answered = f"{server} answered HTTP {status}"
    if status in (401, 403):
        return WeightsError(Reason.BAD_CREDENTIALS, f"access is refused ({answered}): {credentials}")
    if status == 402:
        message = f"payment is due ({answered}): the account that owns or reads the model must see to its plan or quota"
        return WeightsError(Reason.PAYMENT_REQUIRED, message)
    if status == 416:
        message = "a file is shorter than is listed: check the mirror or proxy in between"
        return WeightsError(Reason.CORRUPT_DOWNLOAD, message)
    if status == 407:
        return _proxy_wants_credentials()
    if status in (408, 429) or status >= 500:
        remedy = f"for a higher rate limit {credentials}" if status == 429 else "set model.endpoint to a mirror"
        wait = seconds_to_wait(status, headers)
        message = f"{answered}: wait{f' {wait} s' if wait else ''}, or {remedy}"
        return WeightsError(Reason.HUB_UNREACHABLE, message, wait=wait)
    return WeightsError(Reason.INVALID_SOURCE, f"{answered}: check model.uri and model.endpoint")


def listed_but_absent(server: str, name: str) -> WeightsError:
    return WeightsError(Reason.UNUSABLE_MODEL, f"{server} lists {name} but lacks it: use another mirror")


def invalid_proxy() -> WeightsError:
    message = "a proxy setting is not valid: write HTTPS_PROXY=http://host:port, and host names in NO_PROXY"
    return WeightsError(Reason.INVALID_SOURCE, message)


def no_answer(url: str, cause: str) -> WeightsError:
    """`cause` is a client library's account of what went wrong on the way to `url`."""
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    if _UNTRUSTED in cause:
        detail = re.search(r"verify failed: (.*?) \(_ssl", cause)
        return WeightsError(
            Reason.UNTRUSTED_CERTIFICATE,
            f"the certificate of {host} is not trusted ({detail[1] if detail else cause}): "
            "give its authority in model.caBundleRef, or outside a cluster in TEXTGEN_CA_BUNDLE",
        )
    if re.search(r"(^|Tunnel connection failed: )407\b", cause):
        return _proxy_wants_credentials()
    variable = f"{parts.scheme.upper()}_PROXY"
    if parts.scheme in getproxies() and not proxy_bypass(host):
        remedy = f"check the proxy that {variable} names, or add the host to NO_PROXY"
    else:
        remedy = f"check the network, or set model.endpoint to a mirror or {variable} to a proxy"
    return WeightsError(Reason.HUB_UNREACHABLE, f"cannot reach {host} ({cause}): {remedy}")


def _cause(error: httpx2.RequestError) -> str:
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    return f"{_UNTRUSTED} {cause}" if cause else str(error) or type(error).__name__


def _proxy_wants_credentials() -> WeightsError:
    message = "the proxy wants other credentials (HTTP 407): correct them in HTTPS_PROXY or HTTP_PROXY"
    return WeightsError(Reason.BAD_CREDENTIALS, message)
