"""`hf://org/name`: the Hugging Face Hub or a mirror of it.

huggingface-hub finds the token and builds URLs and headers. It sends nothing: its downloader never resumes after a kill
and checks no hash (as of 2.8), and MindFormers holds it at 0.36, which connects in another way than later versions.
"""

import os
import re
from collections.abc import Generator
from contextlib import AbstractContextManager
from typing import Any
from urllib.parse import quote, urlsplit

import httpx2
from huggingface_hub import constants, hf_hub_url
from huggingface_hub.utils import build_hf_headers, get_token, validate_repo_id  # type: ignore[attr-defined]

from textgen_crds.uri import hub_location
from textgen_runtime.protocol.weights import ModelRequest, Reason
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.sources import network

_HUB = "https://huggingface.co"
_COMMIT = re.compile(r"[0-9a-f]{40}")
_GIVE_TOKEN = network.how_to_set("HF_TOKEN")
_MOST_PAGES = 100  # of 1,000 files each


class HuggingFace:
    folder = None

    def __init__(self, request: ModelRequest) -> None:
        self._repo, self._subfolder = hub_location(request.uri)
        try:
            validate_repo_id(self._repo)
        except ValueError:
            raise WeightsError(Reason.INVALID_SOURCE, "this is no model's name: write hf://org/name") from None
        self._revision = request.revision or "main"
        self._endpoint = network.checked_endpoint(request.endpoint or os.getenv("HF_ENDPOINT") or constants.ENDPOINT)
        self.server = self._endpoint if request.endpoint else ""
        self._token = _token(self._endpoint)
        constants.HF_HUB_DISABLE_TELEMETRY = True
        self._headers = build_hf_headers(token=self._token or False, library_name="textgen")
        self._client = network.Client(
            network.Patience.from_environment("HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_ETAG_TIMEOUT")
        )

    def resolve(self, known: str | None = None) -> str:
        if _COMMIT.fullmatch(self._revision):
            return self._revision
        try:
            with self._explained():
                commit = self._ask(f"/revision/{quote(self._revision, safe='')}").json()["sha"]
                if not _COMMIT.fullmatch(commit):
                    raise ValueError("no commit")
                return str(commit)
        except WeightsError as error:
            if error.reason is not Reason.MODEL_NOT_FOUND or self._revision == "main":
                raise
        with self._explained():  # A mirror may answer a bare 404 for either mistake.
            self._ask("")
        raise self._no_revision()

    def files(self, revision: str) -> list[ModelFile]:
        # Some mirrors give sizes and hashes only in the tree, not in the model's description.
        files: list[ModelFile] = []
        query = "recursive=true"
        with self._explained():
            for _ in range(_MOST_PAGES):
                page = self._ask(f"/tree/{quote(revision, safe='')}?{query}")
                entries = (entry for entry in page.json() if entry["path"].startswith(self._subfolder))
                files += (_model_file(entry, self._subfolder) for entry in entries if entry["type"] == "file")
                if "next" not in page.links:
                    return files
                query = urlsplit(page.links["next"]["url"]).query  # A mirror's link may name the hub behind it.
            raise ValueError("the listing does not end")

    def read(
        self, revision: str, file: ModelFile, offset: int = 0, end: int | None = None
    ) -> Generator[bytes, None, None]:
        def check(response: httpx2.Response) -> None:
            if response.headers.get("X-Error-Code") == "EntryNotFound":
                raise network.listed_but_absent(self._endpoint, file.path)
            self._accepted(response)

        _require_online()
        url = hf_hub_url(self._repo, self._subfolder + file.path, revision=revision, endpoint=self._endpoint)
        with self._explained():
            yield from self._client.download(url, self._headers, check, file, offset, end)

    def _ask(self, route: str) -> httpx2.Response:
        _require_online()
        url = f"{self._endpoint}/api/models/{self._repo}{route}"
        return self._accepted(self._client.get(url, headers=self._headers))

    def _explained(self) -> AbstractContextManager[None]:
        return network.explained(f"{self._endpoint} does not answer as a Hugging Face hub")

    def _accepted(self, response: httpx2.Response) -> httpx2.Response:
        if response.is_success:
            return response
        status, code = response.status_code, response.headers.get("X-Error-Code")
        if code == "GatedRepo":
            account = "the token's account has no access" if self._token else "no token was given"
            message = f"the model is gated and {account}: accept its terms on the hub, and {_GIVE_TOKEN}"
            raise WeightsError(Reason.MODEL_GATED, message)
        if code == "RevisionNotFound":
            raise self._no_revision()
        # Without a token the hub answers 401 for a missing model, so as not to reveal private ones.
        credentials = self._token or "@" in self._endpoint
        if code == "RepoNotFound" or status in (404, 410) or (status == 401 and not credentials):
            message = f"no such model at {self._endpoint}: check model.uri, or if the model is private, {_GIVE_TOKEN}"
            raise WeightsError(Reason.MODEL_NOT_FOUND, message)
        raise network.refusal(response, f"{_GIVE_TOKEN} to a valid token that may read this model")

    def _no_revision(self) -> WeightsError:
        message = f"there is no revision {self._revision!r}: set model.revision to a branch, tag or commit of the model"
        return WeightsError(Reason.REVISION_NOT_FOUND, message)


def _require_online() -> None:
    if constants.HF_HUB_OFFLINE:
        message = "HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE forbids asking the hub: unset it"
        raise WeightsError(Reason.HUB_UNREACHABLE, message, wait=float("inf"))


def _token(endpoint: str) -> str | None:
    given = os.getenv("HF_TOKEN") or os.getenv("HUGGING_FACE_HUB_TOKEN")
    try:
        token = get_token() if network.may_get_login(endpoint, _HUB, os.getenv("HF_ENDPOINT")) else given
    except OSError:  # An arbitrary UID may be unable to look into its home folder.
        return None
    return network.checked_secret("HF_TOKEN", token)


def _model_file(entry: dict[str, Any], subfolder: str) -> ModelFile:
    path = entry["path"].removeprefix(subfolder)
    # The blob id of a large file is that of its pointer, and its ETag is whatever the storage chose.
    if large := entry.get("lfs"):
        return ModelFile(path=path, size=large["size"], algorithm="sha256", digest=large["oid"])
    return ModelFile(path=path, size=entry["size"], algorithm="git-blob", digest=entry["oid"])
