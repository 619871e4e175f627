"""`hf://org/name`: the Hugging Face Hub or a mirror of it.

huggingface-hub finds the token, resolves, lists, builds URLs and classifies refusals. Its downloader is not used: as of
2.8 it writes under a random name and so never resumes after a kill, and it checks no hash.
"""

import logging
import os
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import httpx2
import huggingface_hub as hub
from huggingface_hub import constants, errors
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, validate_repo_id  # type: ignore[attr-defined]
from pydantic import ValidationError

from textgen_runtime.config.weights import ModelRequest, Reason
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.retry import seconds_from
from textgen_runtime.weights.sources import network

_COMMIT = re.compile(r"[0-9a-f]{40}")
_GIVE_TOKEN = "set HF_TOKEN (on a cluster, in the Secret that model.credentialsSecretRef names)"


class HuggingFace:
    folder = None

    def __init__(self, request: ModelRequest) -> None:
        self._repo = _repo_id(request.uri)
        self._revision = request.revision or "main"
        self._endpoint = network.checked_endpoint(request.endpoint or os.getenv("HF_ENDPOINT") or constants.ENDPOINT)
        self._token = _token()
        self._stall_seconds = seconds_from("HF_HUB_DOWNLOAD_TIMEOUT", 20)
        self._client = _Client(self._explained)
        self._api = hub.HfApi(self._endpoint, token=self._token or False, library_name="textgen")
        constants.HF_HUB_DISABLE_TELEMETRY = True
        logging.getLogger("httpx2").setLevel(logging.WARNING)  # At INFO it prints each signed URL.
        hub.set_client_factory(lambda: self._client)

    def resolve(self) -> str:
        if _COMMIT.fullmatch(self._revision):
            return self._revision
        try:
            with self._explained():
                commit = self._api.model_info(self._repo, revision=self._revision).sha
                if not _COMMIT.fullmatch(commit or ""):
                    raise ValueError("no commit")
                return str(commit)
        except WeightsError as error:
            if error.reason is not Reason.MODEL_NOT_FOUND or self._revision == "main":
                raise
        with self._explained():  # A mirror may answer a bare 404 for either mistake.
            self._api.model_info(self._repo)
        raise self._no_revision()

    def files(self, revision: str) -> list[ModelFile]:
        # Some mirrors give sizes and hashes only in the tree, not in model_info.
        with self._explained():
            tree = self._api.list_repo_tree(self._repo, revision=revision, recursive=True)
            return [_model_file(entry) for entry in tree if isinstance(entry, RepoFile)]

    def read(self, revision: str, file: ModelFile, offset: int = 0) -> Generator[bytes, None, None]:
        url = hub.hf_hub_url(self._repo, file.path, revision=revision, endpoint=self._endpoint)
        headers = build_hf_headers(token=self._token or False, library_name="textgen")
        headers["Accept-Encoding"] = "identity"  # A range counts encoded bytes.
        if offset:
            headers["Range"] = f"bytes={offset}-"
        timeout = httpx2.Timeout(self._stall_seconds, connect=network.CONNECT_SECONDS)
        with self._explained(), self._client.stream("GET", url, headers=headers, timeout=timeout) as response:
            skip = 0 if response.status_code == 206 else offset  # A mirror may ignore the range.
            try:
                for chunk in response.iter_bytes():
                    if skip < len(chunk):
                        yield chunk[skip:]
                    skip = max(0, skip - len(chunk))
            except httpx2.ReadTimeout:
                raise WeightsError(
                    Reason.DOWNLOAD_STALLED,
                    f"no byte of {file.path} came for {self._stall_seconds} s: "
                    "check the network, or raise HF_HUB_DOWNLOAD_TIMEOUT",
                ) from None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except errors.HfHubHTTPError as error:
            raise self._refusal(error) from None
        except httpx2.RequestError as error:
            raise network.no_answer(error) from None
        except ValidationError as error:
            message = f"the hub's listing is refused ({error.errors()[0]['msg']}): check model.endpoint"
            raise WeightsError(Reason.UNUSABLE_MODEL, message) from None
        except (ValueError, KeyError, TypeError, AttributeError):
            message = f"{self._endpoint} does not answer as a Hugging Face hub: check model.endpoint, and any proxy"
            raise WeightsError(Reason.INVALID_SOURCE, message) from None

    def _refusal(self, error: errors.HfHubHTTPError) -> WeightsError:
        """Quotes nothing that the server wrote, which could repeat the token."""
        status, headers = error.response.status_code, error.response.headers
        answered = f"{error.response.url.netloc.decode()} answered HTTP {status}"  # perhaps the hub's storage
        if isinstance(error, errors.GatedRepoError):
            account = "the token's account has no access" if self._token else "no token was given"
            message = f"the model is gated and {account}: accept its terms on the hub, and {_GIVE_TOKEN}"
            return WeightsError(Reason.MODEL_GATED, message)
        if isinstance(error, errors.RevisionNotFoundError):
            return self._no_revision()
        if isinstance(error, errors.RemoteEntryNotFoundError):
            name = error.response.url.path.rpartition("/")[2]
            return WeightsError(
                Reason.UNUSABLE_MODEL, f"{self._endpoint} lists {name} but lacks it: use another mirror"
            )
        # To a stranger the hub answers 401 for a missing model, so as not to reveal private ones.
        credentials = self._token or "@" in self._endpoint
        if headers.get("X-Error-Code") == "RepoNotFound" or status in (404, 410) or (status == 401 and not credentials):
            message = f"no such model at {self._endpoint}: check model.uri, or if the model is private, {_GIVE_TOKEN}"
            return WeightsError(Reason.MODEL_NOT_FOUND, message)
        if status in (401, 403):
            message = f"access is refused ({answered}): {_GIVE_TOKEN} to a valid token that may read this model"
            return WeightsError(Reason.BAD_CREDENTIALS, message)
        if status == 416:
            message = "a file is shorter than is listed: check the mirror or proxy in between"
            return WeightsError(Reason.CORRUPT_DOWNLOAD, message)
        if status == 407:
            return network.proxy_wants_credentials()
        if status in (408, 429) or status >= 500:
            wait = headers.get("Retry-After", "")
            remedy = f"{_GIVE_TOKEN} for a higher rate limit" if status == 429 else "set model.endpoint to a mirror"
            message = f"{answered}: wait, or {remedy}"
            return WeightsError(Reason.HUB_UNREACHABLE, message, wait=int(wait) if wait.isdecimal() else 0)
        return WeightsError(Reason.INVALID_SOURCE, f"{answered}: check model.uri and model.endpoint")

    def _no_revision(self) -> WeightsError:
        message = f"there is no revision {self._revision!r}: set model.revision to a branch, tag or commit of the model"
        return WeightsError(Reason.REVISION_NOT_FOUND, message)


class _Client(httpx2.Client):
    """The hub library's connection, with a timeout on every request and without the library's retries.

    Left alone, the library waits for ever for a listing, and spends 23 s retrying an untrusted certificate. It does not
    retry an error that it does not know, so errors become ours before it sees them.
    """

    def __init__(self, explained: Callable[[], AbstractContextManager[None]]) -> None:
        self._explained = explained
        try:
            super().__init__(verify=network.trusted_roots(), follow_redirects=True)
        except (ValueError, ImportError, httpx2.InvalidURL):
            message = "a proxy setting is not valid: write HTTPS_PROXY=http://host:port, and host names in NO_PROXY"
            raise WeightsError(Reason.INVALID_SOURCE, message) from None

    def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if constants.is_offline_mode():
            message = "HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE forbids asking the hub: unset it"
            raise WeightsError(Reason.HUB_UNREACHABLE, message, wait=float("inf"))
        if request.extensions["timeout"]["read"] is None:
            timeout = httpx2.Timeout(network.ANSWER_SECONDS, connect=network.CONNECT_SECONDS)
            request.extensions = {**request.extensions, "timeout": timeout.as_dict()}
        with self._explained():
            response = super().send(request, **options)
            hub.hf_raise_for_status(response)
        return response


def _repo_id(uri: str) -> str:
    repo = uri.removeprefix("hf://").rstrip("/")
    try:
        validate_repo_id(repo)
    except errors.HFValidationError:
        message = "this is no model's name: write hf://org/name, and any branch, tag or commit in model.revision"
        raise WeightsError(Reason.INVALID_SOURCE, message) from None
    return repo


def _token() -> str | None:
    try:
        token = hub.get_token()
    except OSError:  # An arbitrary UID may be unable to look into its home folder.
        return None
    if token and not re.fullmatch(r"[!-~]+", token):
        raise WeightsError(Reason.BAD_CREDENTIALS, "HF_TOKEN holds a space or an odd character: copy the token again")
    return token


def _model_file(entry: RepoFile) -> ModelFile:
    # The blob id of a large file is that of its pointer, and its ETag is whatever the storage chose.
    if entry.lfs:
        return ModelFile(path=entry.path, size=entry.lfs.size, algorithm="sha256", digest=entry.lfs.sha256)
    return ModelFile(path=entry.path, size=entry.size, algorithm="git-blob", digest=entry.blob_id)
