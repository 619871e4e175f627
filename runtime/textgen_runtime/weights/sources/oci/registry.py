"""One repository of a registry, through the pull half of the OCI distribution protocol."""

import base64
import hashlib
import re
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TypeVar

import httpx2

from textgen_runtime.loopback import is_loopback
from textgen_runtime.protocol.weights import Reason
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.sources import network
from textgen_runtime.weights.sources.oci.logins import IDENTITY_TOKEN, Login, logins_for
from textgen_runtime.weights.sources.oci.reference import Reference, is_digest

_T = TypeVar("_T")

_MANIFESTS = (
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)
_LARGEST_MANIFEST = 4 * 2**20  # as the distribution specification has it
_LOG_IN = "name a docker-registry Secret in model.credentialsSecretRef, or outside a cluster use `docker login`"


class _DeniedError(Exception):
    """The registry wants a login. This holds its challenge."""


class Registry:
    def __init__(self, reference: Reference, endpoint: str | None) -> None:
        self.server = network.checked_endpoint(endpoint or f"https://{reference.host}")
        self._may_be_plain = not endpoint and is_loopback(httpx2.URL(self.server).host)
        self._repository = reference.repository
        self._client = network.Client(network.Patience.from_environment())
        self._client.headers["User-Agent"] = "textgen"
        self._authorization: Mapping[str, str] = {}

    def manifest(self, version: str) -> tuple[str, bytes]:
        """Returns the manifest of a tag or a digest, after the digest of its bytes."""

        def ask(authorization: Mapping[str, str]) -> bytes:
            headers = {**authorization, "Accept": ", ".join(_MANIFESTS)}
            with self._client.stream("GET", self._url(f"manifests/{version}"), headers=headers) as response:
                body = _bounded(response)
            self._require_own_challenge(response)
            if response.status_code == 404:
                raise self._absent(version, body)
            self._check(response)
            return body

        with self.explained():
            body = self._authorized(ask)
        digest = f"sha256:{hashlib.sha256(body).hexdigest()}"
        if is_digest(version) and digest != version:
            message = f"the manifest of {version} arrived with another hash: check the mirror or proxy in between"
            raise WeightsError(Reason.CORRUPT_DOWNLOAD, message)
        return digest, body

    def read(self, blob: ModelFile, offset: int, end: int | None) -> Generator[bytes, None, None]:
        """Yields a range of the blob that has this file's SHA-256."""

        def check(response: httpx2.Response) -> None:
            self._require_own_challenge(response)
            if response.status_code == 404:
                raise network.listed_but_absent(self._endpoint, blob.path)
            self._check(response)

        def begin(authorization: Mapping[str, str]) -> tuple[bytes, Iterator[bytes]]:
            url = self._url(f"blobs/sha256:{blob.digest}")
            chunks = self._client.download(url, authorization, check, blob, offset, end)
            return next(chunks, b""), chunks

        with self.explained():
            first, rest = self._authorized(begin)
            yield first
            yield from rest

    def explained(self) -> AbstractContextManager[None]:
        return network.explained(f"{self.server} does not answer as an OCI registry")

    @cached_property
    def _endpoint(self) -> str:
        """A registry on this machine may speak plain HTTP, as it may to Docker and containerd."""
        if self._may_be_plain:
            try:
                self._client.head(f"{self.server}/v2/")
            except httpx2.ConnectError as error:
                if re.search("WRONG_VERSION_NUMBER|RECORD_LAYER_FAILURE", str(error)):
                    return self.server.replace("https", "http", 1)
                raise
        return self.server

    @cached_property
    def _logins(self) -> list[Login]:
        return logins_for(self._endpoint, self._repository)

    def _url(self, route: str) -> str:
        return f"{self._endpoint}/v2/{self._repository}/{route}"

    def _authorized(self, attempt: Callable[[Mapping[str, str]], _T]) -> _T:
        """Tries each login in turn when the registry asks for one, which it does again once a token has expired."""
        try:
            return attempt(self._authorization)
        except _DeniedError as denial:
            challenge = str(denial)
        logins: list[Login | None] = [*self._logins] or [None]
        for login in logins:
            try:
                authorization = {"Authorization": self._answer(challenge, login)}
                result = attempt(authorization)
            except _DeniedError:
                continue
            self._authorization = authorization
            return result
        cause = "refuses the login" if self._logins else "wants a login, and there is none for it"
        message = f"{self._endpoint} {cause}, or has no {self._repository}: check model.uri, or {_LOG_IN}"
        raise WeightsError(Reason.BAD_CREDENTIALS, message)

    def _answer(self, challenge: str, login: Login | None) -> str:
        basic = f"Basic {base64.b64encode(f'{login.user}:{login.password}'.encode()).decode()}" if login else None
        if not challenge.lower().startswith("bearer"):
            if not basic:
                raise _DeniedError
            return basic
        fields = {name.lower(): a or b for name, a, b in re.findall(r'(\w+)=(?:"([^"]*)"|([^,\s]*))', challenge)}
        realm = httpx2.URL(fields["realm"])
        if realm.scheme != "https" and httpx2.URL(self._endpoint).scheme == "https":
            message = f"{self._endpoint} wants the login sent to {realm.host} without TLS: mend its token realm"
            raise WeightsError(Reason.INVALID_SOURCE, message)
        asked = {"service": fields.get("service", ""), "scope": f"repository:{self._repository}:pull"}
        if login and login.user == IDENTITY_TOKEN:
            grant = {"grant_type": "refresh_token", "refresh_token": login.password, "client_id": "textgen"}
            response = self._client.post(realm, data=asked | grant, follow_redirects=False)
        else:
            response = self._client.get(
                realm.copy_merge_params(asked), headers={"Authorization": basic} if basic else {}
            )
        if response.status_code == 400:  # as OAuth refuses a grant
            raise _DeniedError
        self._check(response)
        granted = response.json()
        token = granted.get("token") or granted["access_token"]
        return f"Bearer {network.checked_secret('the token of the registry', token)}"

    def _require_own_challenge(self, response: httpx2.Response) -> None:
        """A challenge says where the login is to go, which is not for the target of a redirect to choose."""
        own, answered = httpx2.URL(self._endpoint), response.url
        if response.status_code in (401, 403) and (answered.scheme, answered.netloc) != (own.scheme, own.netloc):
            host = answered.netloc.decode()
            message = f"{own.host} redirects to {host}, which refuses: if that is the registry, name it in model.uri"
            raise WeightsError(Reason.STORAGE_REFUSED, message)

    def _check(self, response: httpx2.Response) -> None:
        if response.status_code in (401, 403):
            raise _DeniedError(response.headers.get("WWW-Authenticate", ""))
        if not response.is_success:
            raise network.refusal(response, _LOG_IN)

    def _absent(self, version: str, answer: bytes) -> WeightsError:
        if b"MANIFEST_UNKNOWN" in answer:  # Some registries say this of an unknown repository too.
            message = f"{self._endpoint} has no {version} of {self._repository}: check model.uri and model.revision"
            return WeightsError(Reason.REVISION_NOT_FOUND, message)
        return WeightsError(Reason.MODEL_NOT_FOUND, f"no such model or tag at {self._endpoint}: check model.uri")


def _bounded(response: httpx2.Response) -> bytes:
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > _LARGEST_MANIFEST:
            raise ValueError("too large for a manifest")
    return bytes(body)
