"""Finds the logins for one registry, in pull secrets and in the files that `docker login` and `podman login` write."""

import base64
import json
import logging
import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from textgen_runtime.loopback import is_loopback
from textgen_runtime.protocol.weights import PULL_SECRETS_VARIABLE, Reason
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.sources.oci.reference import canonical_host

log = logging.getLogger(__name__)

IDENTITY_TOKEN = "<token>"
"""Docker's user name for a password that is an OAuth refresh token."""
_HELPER_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Login:
    user: str
    password: str = field(repr=False)


def logins_for(endpoint: str, repository: str) -> list[Login]:
    """Returns those for the host that is really asked, so a manifest's `model.endpoint` gets no other host's."""
    url = urlsplit(endpoint)
    host = canonical_host(url.netloc.rpartition("@")[2])
    folder = os.getenv(PULL_SECRETS_VARIABLE)
    files = sorted(Path(folder).glob("*.json")) if folder else []
    # A manifest may be anyone's, and must not make a saved login cross a network in the clear.
    is_proxied = getproxies().keys() & {"http", "all"} and not proxy_bypass(url.hostname or "")
    if url.scheme == "https" or (is_loopback(url.hostname) and not is_proxied):
        files += _saved_files()
    return [login for file in files for login in _read(file, host, repository)]


def _saved_files() -> list[Path]:
    if chosen := os.getenv("REGISTRY_AUTH_FILE"):
        return [Path(chosen)]
    podman = [Path(os.getenv("XDG_RUNTIME_DIR") or Path.home() / ".config") / "containers/auth.json"]
    return [Path(os.getenv("DOCKER_CONFIG") or Path.home() / ".docker") / "config.json", *podman]


def _read(file: Path, host: str, repository: str) -> list[Login]:
    try:
        return list(_logins_in(json.loads(file.read_bytes()), host, repository))
    except OSError:  # There is none, or an arbitrary UID cannot look into its home folder.
        return []
    except (ValueError, TypeError, AttributeError):
        message = f"{file} is no Docker config: log in again, or use `kubectl create secret docker-registry`"
        raise WeightsError(Reason.BAD_CREDENTIALS, message) from None


def _logins_in(config: dict[str, Any], host: str, repository: str) -> Iterator[Login]:
    entries = config.get("auths", config) or {}  # A Secret of the type dockercfg has its entries at the top.
    keys = sorted((key for key in entries if _covers(key, host, repository)), key=len, reverse=True)
    helpers = {key: name for key, name in (config.get("credHelpers") or {}).items() if _covers(key, host, repository)}
    for key, name in helpers.items():
        yield from _from_helper(name, key)
    for key in keys:
        entry = entries[key]
        if token := entry.get("identitytoken"):
            yield Login(IDENTITY_TOKEN, token)
        elif entry.get("auth"):
            user, _, password = base64.b64decode(entry["auth"]).decode().partition(":")
            yield Login(user, password.rstrip("\n"))
        elif entry.get("username"):
            yield Login(entry["username"], entry.get("password") or "")
        elif config.get("credsStore") and not helpers:
            yield from _from_helper(config["credsStore"], key)


def _covers(key: str, host: str, repository: str) -> bool:
    """Matches as the kubelet does: a * stands for one label of the host, and a path for the repositories below it."""
    pattern, _, path = re.sub("^https?://", "", key).partition("/")
    path = re.sub("^v[12](/|$)", "", path).strip("/")
    wanted, own = canonical_host(pattern).removesuffix(":443").split("."), host.removesuffix(":443").split(".")
    is_host = len(wanted) == len(own) and all(map(fnmatchcase, own, wanted))
    return is_host and (not path or f"{repository}/".startswith(f"{path}/"))


def _from_helper(name: str, server: str) -> Iterator[Login]:
    program = f"docker-credential-{name}"
    try:
        done = subprocess.run([program, "get"], input=server.encode(), capture_output=True, timeout=_HELPER_SECONDS)
        done.check_returncode()
        answer = json.loads(done.stdout)
        yield Login(answer["Username"], answer["Secret"])
    except (OSError, subprocess.SubprocessError, ValueError, KeyError) as error:  # The model may need no login.
        log.warning("%s gives no login for %s (%s)", program, server, type(error).__name__)
