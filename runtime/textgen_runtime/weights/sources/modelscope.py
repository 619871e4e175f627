"""`modelscope://org/name`: the ModelScope hub or a mirror of it.

modelscope-hub finds the token, lists (also past the server's silent cap on entries), and builds URLs and headers. Its
downloader is not used, and so neither is its search for an intra-cloud address, which asks a cloud's metadata service.
"""

import os
import re
from collections.abc import Generator
from contextlib import AbstractContextManager, suppress
from typing import Any

import httpx2
from modelscope_hub import HubConfig, __version__
from modelscope_hub._legacy_api import LegacyClient
from modelscope_hub.constants import DEFAULT_ENDPOINT

from textgen_runtime.protocol.weights import ModelRequest, Reason
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.sources import network
from textgen_runtime.weights.sources.listed import Entry, Listing

_MAIN_BRANCH = "master"
_GIVE_TOKEN = network.how_to_set("MODELSCOPE_API_TOKEN")


class ModelScope:
    folder = None

    def __init__(self, request: ModelRequest) -> None:
        self._repo = request.uri.removeprefix("modelscope://")
        self._listing = Listing(request.revision, self._entries)
        self._branch = self._listing.branch or _MAIN_BRANCH
        endpoint = request.endpoint or os.getenv("MODELSCOPE_ENDPOINT") or DEFAULT_ENDPOINT
        self._hub = _Hub(network.checked_endpoint(endpoint))

    def resolve(self) -> str:
        return self._listing.resolve()

    def files(self, revision: str) -> list[ModelFile]:
        return [entry.file for entry in self._listing.at(revision).values()]

    def read(self, revision: str, file: ModelFile, offset: int = 0) -> Generator[bytes, None, None]:
        self._listing.at(revision)
        url = self._hub.get_download_url(self._repo, "model", file.path, self._branch)
        with self._explained(), self._hub.stream(url, offset) as response:
            if response.status_code in (404, 416):
                self._listing.check_again(revision)
            if response.status_code == 404:
                raise network.listed_but_absent(self._hub.endpoint, file.path)
            self._hub.check(response)
            yield from network.body(response, file, offset)

    def _entries(self) -> list[Entry]:
        try:
            entries = self._list(self._branch)
        except WeightsError as error:
            if error.reason is not Reason.MODEL_NOT_FOUND or self._branch == _MAIN_BRANCH:
                raise
            entries = []
        if entries or self._branch == _MAIN_BRANCH:
            return entries
        self._list(_MAIN_BRANCH)  # The answer does not tell a missing model from a missing revision.
        message = f"there is no revision {self._branch!r}: set model.revision to a branch or tag, such as master"
        raise WeightsError(Reason.REVISION_NOT_FOUND, message)

    def _list(self, branch: str) -> list[Entry]:
        with self._explained():
            listed = self._hub.list_repo_files(self._repo, "model", branch)
            return [_entry(item) for item in listed if item.get("Type") != "tree"]

    def _explained(self) -> AbstractContextManager[None]:
        return network.explained(f"{self._hub.endpoint} does not answer as a ModelScope hub")


class _Hub(LegacyClient):
    """The library's client on our connection. Its own takes no CA bundle, and retries where we would report."""

    def __init__(self, endpoint: str) -> None:
        # The usual User-Agent holds the platform and an id that is kept in the home folder.
        super().__init__(_token(endpoint), endpoint, user_agent=f"modelscope_hub/{__version__}; textgen")
        self._http = network.Client()
        if self.token:  # Older routes read only the cookie.
            self._http.cookies.set("m_session_id", self.token, domain=httpx2.URL(endpoint).host)

    def _fetch_tree_page(self, path: str, params: dict[str, Any]) -> Any:
        return self.check(self._http.get(self._build_url(path), params=params, headers=self._headers()))

    def stream(self, url: str, offset: int) -> AbstractContextManager[httpx2.Response]:
        headers = self._headers(network.range_from(offset))
        return self._http.stream("GET", url, headers=headers, timeout=network.download_timeout())

    def check(self, response: httpx2.Response) -> httpx2.Response:
        if response.is_success:
            return response
        if response.status_code == 404:
            message = f"no such model at {self.endpoint}: check model.uri, or if the model is private, {_GIVE_TOKEN}"
            raise WeightsError(Reason.MODEL_NOT_FOUND, message)
        if response.status_code in (401, 403) and not self.token:
            message = f"the model is gated or private and no token was given: ask for access, and {_GIVE_TOKEN}"
            raise WeightsError(Reason.MODEL_GATED, message)
        raise network.refusal(response, f"{_GIVE_TOKEN} to a valid token that may read this model")


def _token(endpoint: str) -> str | None:
    token = os.getenv("MODELSCOPE_API_TOKEN")
    if network.may_get_login(endpoint, DEFAULT_ENDPOINT, os.getenv("MODELSCOPE_ENDPOINT")):
        with suppress(OSError):  # An arbitrary UID may be unable to look into its home folder.
            token = HubConfig(endpoint=endpoint).token
    return network.checked_secret("MODELSCOPE_API_TOKEN", token)


def _entry(item: dict[str, Any]) -> Entry:
    stated = str(item.get("Sha256") or "").lower()
    digest = stated if re.fullmatch("[0-9a-f]{64}", stated) else None
    return Entry(ModelFile(path=item["Path"], size=item["Size"], digest=digest), digest or str(item.get("Revision")))
