"""`model.env` on this machine, where a manifest may be anyone's and the user's logins are at hand.

In a pod it can reach only the credentials that its author gave it. Here, a variable such as HF_TOKEN_PATH or
SSL_CERT_FILE would choose what is sent, or whom to trust with it, so only those that can do neither are taken.
"""

import os
import re
from collections.abc import Iterable

from textgen_cli.console import say
from textgen_crds.core import EnvVar
from textgen_crds.model import ModelSpec

_HARMLESS = re.compile(
    r"TEXTGEN_(STALL_SECONDS|RETRY_SECONDS|S3_ETAGS)|HF_HUB_(DOWNLOAD_TIMEOUT|ETAG_TIMEOUT|OFFLINE)"
    r"|HF_TOKEN|MODELSCOPE_API_TOKEN"
    r"|AWS_(REGION|DEFAULT_REGION|S3_ADDRESSING_STYLE|ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN)"
    r"|(?i:HTTPS_PROXY|NO_PROXY)"  # A proxy for HTTPS sees no header.
)
_ENDPOINTS = {
    "hf": ("HF_ENDPOINT",),
    "modelscope": ("MODELSCOPE_ENDPOINT",),
    "s3": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
}


def apply(model: ModelSpec) -> str | None:
    """Sets the harmless variables. Returns the server that the others name, which counts as a `model.endpoint`."""
    given = {name: value for name, value in _given(model).items() if name not in _endpoint_names(model.uri)}
    os.environ.update({name: value for name, value in given.items() if _HARMLESS.fullmatch(name)})
    if left := [name for name, value in given.items() if os.getenv(name) != value]:
        say(f"On this machine, model.env does not set {', '.join(left)}. If you trust it, set it in the environment.")
    return endpoint_for(model, model.uri)


def endpoint_for(model: ModelSpec, uri: str) -> str | None:
    """Returns the server that `model.env` names for the source of this URI."""
    return next(filter(None, map(_given(model).get, _endpoint_names(uri))), None)


def note_references(field: str, env: Iterable[EnvVar]) -> None:
    if names := [variable.name for variable in env if variable.value_from and variable.name not in os.environ]:
        say(f"{field} takes {', '.join(names)} from a cluster. Here, set it in the environment.")


def _given(model: ModelSpec) -> dict[str, str]:
    return {variable.name: variable.value or "" for variable in model.env if not variable.value_from}


def _endpoint_names(uri: str) -> tuple[str, ...]:
    return _ENDPOINTS.get(uri.partition("://")[0], ())
