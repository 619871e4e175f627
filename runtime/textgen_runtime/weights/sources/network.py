"""What HTTP sources share: whom to trust, how long to wait, and what to say when no answer comes."""

import os
import ssl
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2

from textgen_runtime.config.weights import Reason
from textgen_runtime.weights.errors import WeightsError

CONNECT_SECONDS = 5  # for each of a host's addresses
ANSWER_SECONDS = 10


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


def trusted_roots() -> ssl.SSLContext:
    """The system's authorities and the user's: a private mirror may redirect to public storage."""
    context = httpx2.create_ssl_context()
    if bundle := os.environ.get("TEXTGEN_CA_BUNDLE"):
        try:
            context.load_verify_locations(cafile=bundle)
        except OSError as error:
            message = f"the CA bundle {bundle} cannot be loaded ({error.strerror}): it must hold PEM certificates"
            raise WeightsError(Reason.UNTRUSTED_CERTIFICATE, message) from None
    return context


def no_answer(error: httpx2.RequestError) -> WeightsError:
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
        return proxy_wants_credentials()
    variable = f"{error.request.url.scheme.upper()}_PROXY"
    if error.request.url.scheme in getproxies() and not proxy_bypass(host):
        remedy = f"check the proxy that {variable} names, or add the host to NO_PROXY"
    else:
        remedy = f"check the network, or set model.endpoint to a mirror or {variable} to a proxy"
    return WeightsError(Reason.HUB_UNREACHABLE, f"cannot reach {host} ({str(error) or type(error).__name__}): {remedy}")


def proxy_wants_credentials() -> WeightsError:
    message = "the proxy wants other credentials (HTTP 407): correct them in HTTPS_PROXY or HTTP_PROXY"
    return WeightsError(Reason.BAD_CREDENTIALS, message)
