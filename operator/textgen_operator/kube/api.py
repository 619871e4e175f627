"""The few calls that the operator makes to the API server.

They go through the official client for its configuration and token refresh, but past its generated models,
which would cost more CPU than all the rest and fail on fields of a newer server.
"""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

import aiohttp
import msgspec
from kubernetes.aio.client import ApiClient
from prometheus_client import Counter

from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest, Ref, name_of
from textgen_operator.kube.writes import Verb, Write

_REQUESTS = Counter("textgen_operator_api_requests_total", "Requests to the API server, watches aside", ["method"])

_TIMEOUT = aiohttp.ClientTimeout(total=30)
_WATCH_SECONDS = 300
# The API server sends a bookmark each minute, so a longer silence is a connection that has died.
_WATCH_TIMEOUT = aiohttp.ClientTimeout(total=_WATCH_SECONDS + 30, sock_connect=30, sock_read=70)
_JSON = "application/json"
_ANY = f"{_JSON}, */*"
_METADATA = f"{_JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_METADATA_LIST = f"{_JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_PAGE_SIZE = "100"
_LOG_TAIL = {"tailLines": "400", "limitBytes": "262144"}


class ApiError(Exception):
    def __init__(self, status: int, body: bytes) -> None:
        try:
            message = json.loads(body)["message"]
        except (ValueError, KeyError, TypeError):
            message = body[:200].decode(errors="replace")
        super().__init__(message)
        self.status = status
        # A quota, a policy or a bad value. Server-side apply answers an unknown field with a 500.
        self.is_refusal = status in (400, 403, 413, 422) or b"failed to create typed patch object" in body
        self.namespace_is_going = b'"NamespaceTerminating"' in body


FAILURES = (ApiError, aiohttp.ClientError, TimeoutError)
"""What a call raises when the API server refuses it or cannot be reached."""


class NotLeadingError(Exception):
    """A write was not sent, since another operator may be the leader by now."""


class Selection(NamedTuple):
    """The objects that a watch or a paged list is about."""

    kind: Kind
    labels: str = ""
    whole: bool = False
    """Whether more than their metadata is needed."""


class Api:
    """The API server, as seen from one namespace. With none, it can list and watch in all."""

    def __init__(self, client: ApiClient, namespace: str | None, may_write: Callable[[], bool] = lambda: True) -> None:
        self._may_write = may_write
        self._client = client
        self.namespace = namespace

    async def knows(self, kind: Kind) -> bool:
        body = await self._unless_missing("GET", f"/apis/{kind.api_version}")
        return body is not None and any(each["name"] == kind.plural for each in json.loads(body)["resources"])

    async def get(self, kind: Kind, name: str) -> Manifest | None:
        body = await self._unless_missing("GET", self._path(kind, name))
        return msgspec.json.decode(body) if body else None

    async def select(self, kind: Kind, *, labels: str = "", fields: str = "") -> list[Manifest]:
        body = await self._call("GET", self._path(kind), {"labelSelector": labels, "fieldSelector": fields})
        return [kind.header | item for item in msgspec.json.decode(body)["items"]]

    def pages(self, selection: Selection) -> AsyncIterator[Manifest]:
        accept = _ANY if selection.whole else _METADATA_LIST
        return self._pages(self._path(selection.kind), selection.labels, accept)

    async def changes(self, selection: Selection, since: str) -> AsyncGenerator[tuple[str, Manifest]]:
        """Yields the type and the object of each event after this resource version, for a few minutes."""
        query = {
            "watch": "true",
            "labelSelector": selection.labels,
            "resourceVersion": since,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        headers = {"Accept": _ANY if selection.whole else _METADATA}
        async with await self._send("GET", self._path(selection.kind), query, None, headers, _WATCH_TIMEOUT) as reply:
            with suppress(aiohttp.SocketTimeoutError):
                while (line := await reply.content.readline()).endswith(b"\n"):
                    event = msgspec.json.decode(line)
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"]["code"], msgspec.json.encode(event["object"]))
                    yield event["type"], event["object"]

    async def node_labels(self) -> list[dict[str, str]]:
        # A node's status lists its images, and is a hundred times the size of its labels.
        body = await self._call("GET", "/api/v1/nodes", {"resourceVersion": "0"}, accept=_METADATA_LIST)
        return [node["metadata"].get("labels", {}) for node in json.loads(body)["items"] or []]

    async def node_offers(self) -> list[dict[str, str]]:
        """Returns what each node can allocate. They come a page at a time, since each is large."""
        pages = self._pages("/api/v1/nodes")
        return [node.get("status", {}).get("allocatable", {}) async for page in pages for node in page["items"]]

    async def log(self, pod: str, container: str, *, previous: bool) -> str:
        query = {"container": container, "previous": str(previous).lower(), **_LOG_TAIL}
        return (await self._call("GET", self._path(Kind.POD, pod, "log"), query)).decode(errors="replace")

    async def create(self, manifest: Manifest) -> None:
        await self._call("POST", self._path(Kind.of(manifest)), body=manifest)

    async def replace(self, manifest: Manifest) -> None:
        """Fails with a 409 if the object has changed since the manifest was read."""
        await self._call("PUT", self._path(*Ref.to(manifest)), body=manifest)

    async def apply(self, manifest: Manifest, *subresource: str) -> bytes:
        path = self._path(Kind.of(manifest), name_of(manifest), *subresource)
        query = {"fieldManager": names.MANAGER, "force": "true"}
        return await self._call("PATCH", path, query, manifest, "application/apply-patch+yaml")

    async def write(self, write: Write) -> None:
        match write.verb:
            case Verb.APPLY:
                await self.apply(write.manifest)
            case Verb.ADOPT:
                await self._adopt(write)
            case Verb.PATCH:
                patch = {"metadata": write.manifest["metadata"]}
                await self._unless_missing("PATCH", self._path(*write.ref), patch, "application/merge-patch+json")
            case Verb.DELETE:
                # A Job would orphan its pods by default.
                uid = write.manifest["metadata"]["uid"]
                options = {"propagationPolicy": "Background", "preconditions": {"uid": uid}}
                await self._unless_missing("DELETE", self._path(*write.ref), options)

    async def _adopt(self, write: Write) -> None:
        """Whatever restored the object manages its fields too, and would keep each that we later leave out."""
        managers = json.loads(await self.apply(write.manifest))["metadata"]["managedFields"]
        kept = [each for each in managers if each["manager"] == names.MANAGER or each.get("subresource")]
        await self.write(Write.patch(write.ref, {"managedFields": kept}))

    def _path(self, kind: Kind, *rest: str) -> str:
        root = "apis" if "/" in kind.api_version else "api"
        scope = ["namespaces", self.namespace] if self.namespace else []
        return "/".join(["", root, kind.api_version, *scope, kind.plural, *rest])

    async def _pages(self, path: str, labels: str = "", accept: str = _ANY) -> AsyncIterator[Manifest]:
        query = {"labelSelector": labels, "limit": _PAGE_SIZE}
        while True:
            page = msgspec.json.decode(await self._call("GET", path, query, accept=accept))
            yield page
            if not (more := page["metadata"].get("continue")):
                return
            query["continue"] = more

    async def _unless_missing(
        self, method: str, path: str, body: Manifest | None = None, content_type: str = _JSON
    ) -> bytes | None:
        try:
            return await self._call(method, path, None, body, content_type)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def _call(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: Manifest | None = None,
        content_type: str = _JSON,
        accept: str = _ANY,
    ) -> bytes:
        headers = {"Accept": accept, "Content-Type": content_type}
        async with await self._send(method, path, query or {}, body, headers, _TIMEOUT) as reply:
            return await reply.read()

    async def _send(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        body: Manifest | None,
        headers: dict[str, str],
        limits: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        """Returns a reply that is no error, with its body unread."""
        _, url, headers, *_ = await self._client.param_serialize(
            method,
            path,
            query_params=[(key, value) for key, value in query.items() if value],
            header_params=headers,
            auth_settings=["BearerToken"],
        )
        if method != "GET" and not self._may_write():
            raise NotLeadingError
        if "watch" not in query:
            _REQUESTS.labels(method).inc()
        sent = await self._client.call_api(method, url, headers, body, _request_timeout=limits)
        reply: aiohttp.ClientResponse = sent.response
        if reply.status >= 400:
            raise ApiError(reply.status, await reply.read())
        return reply
