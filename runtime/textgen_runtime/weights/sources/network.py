"""What HTTP sources share: whom to trust, how long to wait, and what to say when the answer is bad or missing."""

import logging
import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2
from pydantic import ValidationError

from textgen_runtime.protocol.weights import Reason
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.retry import seconds_from

CONNECT_SECONDS = 5  # for each of a host's addresses
ANSWER_SECONDS = 10
_STALL_VARIABLE = "TEXTGEN_STALL_SECONDS"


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


class Client(httpx2.Client):
    """Takes its proxy and authorities from the environment, and never waits for ever."""

    def __init__(self, *, more_roots: str | None = None, follow_redirects: bool = True) -> None:
        logging.getLogger("httpx2").setLevel(logging.WARNING)  # At INFO it prints each signed URL.
        roots = _trusted_roots(["TEXTGEN_CA_BUNDLE", *filter(None, [more_roots])])
        timeout = httpx2.Timeout(ANSWER_SECONDS, connect=CONNECT_SECONDS)
        try:
            super().__init__(verify=roots, follow_redirects=follow_redirects, timeout=timeout)
        except (ValueError, ImportError, httpx2.InvalidURL):
            message = "a proxy setting is not valid: write HTTPS_PROXY=http://host:port, and host names in NO_PROXY"
            raise WeightsError(Reason.INVALID_SOURCE, message) from None


def _trusted_roots(variables: list[str]) -> ssl.SSLContext:
    """The system's authorities and the user's: a private mirror may redirect to public storage."""
    context = httpx2.create_ssl_context()
    for bundle in filter(None, map(os.getenv, variables)):
        try:
            context.load_verify_locations(cafile=bundle)
        except OSError as error:
            message = f"the CA bundle {bundle} cannot be loaded ({error.strerror}): it must hold PEM certificates"
            raise WeightsError(Reason.UNTRUSTED_CERTIFICATE, message) from None
    return context


def download_timeout() -> httpx2.Timeout:
    return httpx2.Timeout(seconds_from(_STALL_VARIABLE, 20), connect=CONNECT_SECONDS)


def range_from(offset: int) -> dict[str, str]:
    """The headers that ask for the rest of a file. A range counts encoded bytes, so there must be no encoding."""
    return {"Accept-Encoding": "identity"} | ({"Range": f"bytes={offset}-"} if offset else {})


def body(response: httpx2.Response, file: ModelFile, offset: int) -> Iterator[bytes]:
    skip = 0 if response.status_code == 206 else offset  # A mirror may ignore the range.
    try:
        for chunk in response.iter_bytes():
            if skip < len(chunk):
                yield chunk[skip:]
            skip = max(0, skip - len(chunk))
    except httpx2.ReadTimeout:
        raise WeightsError(
            Reason.DOWNLOAD_STALLED,
            f"no byte of {file.path} came for {download_timeout().read} s: "
            f"check the network, or raise {_STALL_VARIABLE}",
        ) from None
    except httpx2.RequestError as error:
        raise _no_answer(error) from None


@contextmanager
def explained(strange_answer: str) -> Iterator[None]:
    """Turns a silent server, and a client's stumble over an answer that it did not expect, into our errors."""
    try:
        yield
    except httpx2.RequestError as error:
        raise _no_answer(error) from None
    except ValidationError as error:
        message = f"the listing is refused ({error.errors()[0]['msg']}): check model.uri and model.endpoint"
        raise WeightsError(Reason.UNUSABLE_MODEL, message) from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise WeightsError(Reason.INVALID_SOURCE, f"{strange_answer}: check model.endpoint, and any proxy") from None


def refusal(response: httpx2.Response, credentials: str) -> WeightsError:
    host = response.url.netloc.decode()  # perhaps the hub's storage
    return refused(host, response.status_code, response.headers.get("Retry-After", ""), credentials)


def refused(server: str, status: int, retry_after: str, credentials: str) -> WeightsError:
    """`credentials` is the remedy for a denial. Quotes nothing that the server wrote, which could repeat a secret."""
    answered = f"{server} answered HTTP {status}"
    if status in (401, 403):
        return WeightsError(Reason.BAD_CREDENTIALS, f"access is refused ({answered}): {credentials}")
    if status == 416:
        message = "a file is shorter than is listed: check the mirror or proxy in between"
        return WeightsError(Reason.CORRUPT_DOWNLOAD, message)
    if status == 407:
        return _proxy_wants_credentials()
    if status in (408, 429) or status >= 500:
        remedy = f"for a higher rate limit {credentials}" if status == 429 else "set model.endpoint to a mirror"
        wait = int(retry_after) if retry_after.isdecimal() else 0
        return WeightsError(Reason.HUB_UNREACHABLE, f"{answered}: wait, or {remedy}", wait=wait)
    return WeightsError(Reason.INVALID_SOURCE, f"{answered}: check model.uri and model.endpoint")


def listed_but_absent(server: str, name: str) -> WeightsError:
    return WeightsError(Reason.UNUSABLE_MODEL, f"{server} lists {name} but lacks it: use another mirror")


def _no_answer(error: httpx2.RequestError) -> WeightsError:
    host = error.request.url.netloc.decode()
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    if cause or "CERTIFICATE_VERIFY_FAILED" in str(error):
        return WeightsError(
            Reason.UNTRUSTED_CERTIFICATE,
            f"the certificate of {host} is not trusted ({getattr(cause, 'verify_message', error)}): "
            "give its authority in model.caBundleRef, or outside a cluster in TEXTGEN_CA_BUNDLE",
        )
    if isinstance(error, httpx2.ProxyError) and str(error).startswith("407"):
        return _proxy_wants_credentials()
    variable = f"{error.request.url.scheme.upper()}_PROXY"
    if error.request.url.scheme in getproxies() and not proxy_bypass(host):
        remedy = f"check the proxy that {variable} names, or add the host to NO_PROXY"
    else:
        remedy = f"check the network, or set model.endpoint to a mirror or {variable} to a proxy"
    return WeightsError(Reason.HUB_UNREACHABLE, f"cannot reach {host} ({str(error) or type(error).__name__}): {remedy}")


def _proxy_wants_credentials() -> WeightsError:
    message = "the proxy wants other credentials (HTTP 407): correct them in HTTPS_PROXY or HTTP_PROXY"
    return WeightsError(Reason.BAD_CREDENTIALS, message)
