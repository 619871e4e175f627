"""`modelscope://org/name`: the ModelScope hub or a mirror of it.

modelscope-hub finds the token and names the hub. It sends nothing: its public client takes no CA bundle and drops each
file's commit, and its downloader asks a cloud's metadata service for an intra-cloud address.
"""

import os
import re
from collections.abc import Collection, Generator, Iterator
from contextlib import AbstractContextManager, suppress
from typing import Any
from urllib.parse import urlencode

import httpx2
from modelscope_hub import HubConfig, __version__
from modelscope_hub.constants import DEFAULT_ENDPOINT, REPO_FILES_TRUNCATION_LIMIT

from textgen_crds.uri import hub_location
from textgen_runtime.protocol.weights import ModelRequest, Reason
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.sources import network
from textgen_runtime.weights.sources.listed import Entry, FileChangedError, ListedSource, Snapshot

_MAIN_BRANCH = "master"
_GIVE_TOKEN = network.how_to_set("MODELSCOPE_API_TOKEN")
_MOST_COMMITS = 3
_TRIES_IF_DENIED = 4


class ModelScope(ListedSource):
    def __init__(self, request: ModelRequest) -> None:
        super().__init__(request)
        self._branch = self.branch or _MAIN_BRANCH
        self.endpoint = network.checked_endpoint(
            request.endpoint or os.getenv("MODELSCOPE_ENDPOINT") or DEFAULT_ENDPOINT
        )
        self.server = self.endpoint if request.endpoint else ""
        repository, self._subfolder = hub_location(request.uri)
        self._url = f"{self.endpoint}/api/v1/models/{repository}/repo"
        self._token = _token(self.endpoint)
        self._client = network.Client(network.Patience.from_environment())
        # The usual User-Agent holds the platform and an id that is kept in the home folder.
        self._client.headers["User-Agent"] = f"modelscope_hub/{__version__}; textgen"
        self._headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        if self._token:  # Older routes read only the cookie.
            self._client.cookies.set("m_session_id", self._token, domain=httpx2.URL(self.endpoint).host)
            for cookie in self._client.cookies.jar:
                cookie.secure = httpx2.URL(self.endpoint).scheme == "https"
        self._has_listed = False
        self._last_change: dict[str, tuple[int, str]] = {}
        """The time and the commit of each file's last change on the branch."""

    def read_entry(self, entry: Entry, offset: int, end: int | None) -> Generator[bytes, None, None]:
        def check(response: httpx2.Response) -> None:
            if response.status_code in (404, 416):
                raise FileChangedError(entry.file.path)
            self._accepted(response)

        url = f"{self._url}?{urlencode({'Revision': entry.version, 'FilePath': self._subfolder + entry.file.path})}"
        with self._explained():
            yield from self._client.download(url, self._headers, check, entry.file, offset, end)

    def list_present(self) -> Snapshot:
        try:
            snapshot = self._list(self._branch)
        except WeightsError as error:
            if error.reason is not Reason.MODEL_NOT_FOUND or self._branch == _MAIN_BRANCH:
                raise
            snapshot = {}
        if snapshot or self._branch == _MAIN_BRANCH:
            return snapshot
        self._list(_MAIN_BRANCH)  # The answer does not tell a missing model from a missing revision.
        message = f"there is no revision {self._branch!r}: set model.revision to a branch or tag, such as master"
        raise WeightsError(Reason.REVISION_NOT_FOUND, message)

    def list_earlier(self, commit: str | None) -> Iterator[Snapshot]:
        try:
            yield from [self._list(commit)] if commit else []
        except WeightsError as error:  # A mirror may serve only branches, and a history may have been rewritten.
            if not error.failure.permanent:
                raise

    def commits_of(self, served: Collection[Entry]) -> list[str]:
        changes = {self._last_change[entry.file.path] for entry in served if entry.file.path in self._last_change}
        return [commit for _, commit in sorted(changes, reverse=True)[:_MOST_COMMITS]]

    def _list(self, revision: str) -> Snapshot:
        with self._explained():
            items = self._page(revision, Recursive="True")
            if len(items) >= REPO_FILES_TRUNCATION_LIMIT:  # The server cuts a listing there, and does not say so.
                items = self._page(revision, Recursive="False")
                for folder in [item["Path"] for item in items if item.get("Type") == "tree"]:
                    items += self._page(revision, Recursive="True", Root=folder)
            files = [
                item | {"Path": item["Path"].removeprefix(self._subfolder)}
                for item in items
                if item.get("Type") != "tree" and item["Path"].startswith(self._subfolder)
            ]
            for item in files:
                if revision == self._branch and re.fullmatch("[0-9a-f]{40}", str(item.get("Revision"))):
                    self._last_change[item["Path"]] = int(item.get("CommittedDate") or 0), item["Revision"]
            return {item["Path"]: _entry(item, revision) for item in files}

    def _page(self, revision: str, **options: str) -> list[dict[str, Any]]:
        params = {"Revision": revision, **options}
        # The hub now and then denies a listing to someone whom it has just given one.
        for _ in range(_TRIES_IF_DENIED if self._has_listed else 1):
            response = self._client.get(f"{self._url}/files", params=params, headers=self._headers)
            if response.status_code != 403:
                break
        body = self._accepted(response).json()
        data, self._has_listed = body.get("Data", body) or [], True
        return list(data if isinstance(data, list) else data.get("Files") or [])

    def _accepted(self, response: httpx2.Response) -> httpx2.Response:
        if response.is_success:
            return response
        if response.status_code == 404:
            message = f"no such model at {self.endpoint}: check model.uri, or if the model is private, {_GIVE_TOKEN}"
            raise WeightsError(Reason.MODEL_NOT_FOUND, message)
        if response.status_code in (401, 403) and not self._token:
            message = f"the model is gated or private and no token was given: ask for access, and {_GIVE_TOKEN}"
            raise WeightsError(Reason.MODEL_GATED, message)
        raise network.refusal(response, f"{_GIVE_TOKEN} to a valid token that may read this model")

    def _explained(self) -> AbstractContextManager[None]:
        return network.explained(f"{self.endpoint} does not answer as a ModelScope hub")


def _token(endpoint: str) -> str | None:
    token = os.getenv("MODELSCOPE_API_TOKEN")
    if network.may_get_login(endpoint, DEFAULT_ENDPOINT, os.getenv("MODELSCOPE_ENDPOINT")):
        with suppress(OSError):  # An arbitrary UID may be unable to look into its home folder.
            token = HubConfig(endpoint=endpoint).token
    return network.checked_secret("MODELSCOPE_API_TOKEN", token)


def _entry(item: dict[str, Any], revision: str) -> Entry:
    stated = str(item.get("Sha256") or "").lower()
    digest = stated if re.fullmatch("[0-9a-f]{64}", stated) else None
    file = ModelFile(path=item["Path"], size=item["Size"], digest=digest)
    return Entry(file, digest or str(item.get("Revision")), revision)
