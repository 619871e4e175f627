"""The few calls that the operator makes to the API server.

They go through the official client for its configuration, token refresh and retries, but past its generated models,
which would cost more CPU than all the rest and fail on fields of a newer server.
"""

import json
from collections.abc import Callable, Mapping

import aiohttp
from kubernetes.aio.client import ApiClient
from prometheus_client import Counter

from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest, Ref, name_of
from textgen_operator.kube.writes import Verb, Write

_REQUESTS = Counter("textgen_operator_api_requests_total", "Requests to the API server, watches aside", ["method"])

_TIMEOUT_SECONDS = 30
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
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


class Api:
    """The API server, as seen from one namespace."""

    def __init__(self, client: ApiClient, namespace: str, may_write: Callable[[], bool] = lambda: True) -> None:
        self._may_write = may_write
        self._client = client
        self._namespace = namespace

    async def knows(self, kind: Kind) -> bool:
        body = await self._unless_missing("GET", f"/apis/{kind.api_version}")
        return body is not None and any(each["name"] == kind.plural for each in json.loads(body)["resources"])

    async def get(self, kind: Kind, name: str) -> Manifest | None:
        body = await self._unless_missing("GET", self._path(kind, name))
        return json.loads(body) if body else None

    async def select(self, kind: Kind, *, labels: str = "", fields: str = "") -> list[Manifest]:
        body = await self._call("GET", self._path(kind), {"labelSelector": labels, "fieldSelector": fields})
        return [kind.header | item for item in json.loads(body)["items"]]

    async def node_labels(self) -> list[dict[str, str]]:
        # A node's status lists its images, and is a hundred times the size of its labels.
        body = await self._call("GET", "/api/v1/nodes", {"resourceVersion": "0"}, accept=_METADATA_ONLY)
        return [node["metadata"].get("labels", {}) for node in json.loads(body)["items"] or []]

    async def node_offers(self) -> list[dict[str, str]]:
        """Returns what each node can allocate. They come a page at a time, since each is large."""
        offers, query = [], {"limit": "100"}
        while True:
            page = json.loads(await self._call("GET", "/api/v1/nodes", query))
            offers += [node.get("status", {}).get("allocatable", {}) for node in page["items"]]
            if not (more := page["metadata"].get("continue")):
                return offers
            query["continue"] = more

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
        return "/".join(["", root, kind.api_version, "namespaces", self._namespace, kind.plural, *rest])

    async def _unless_missing(
        self, method: str, path: str, body: Manifest | None = None, content_type: str = "application/json"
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
        content_type: str = "application/json",
        accept: str = "application/json, */*",
    ) -> bytes:
        request = await self._client.param_serialize(
            method,
            path,
            query_params=[(key, value) for key, value in (query or {}).items() if value],
            header_params={"Accept": accept, "Content-Type": content_type},
            body=body,
            auth_settings=["BearerToken"],
        )
        if method != "GET" and not self._may_write():
            raise NotLeadingError
        _REQUESTS.labels(method).inc()
        response = await self._client.call_api(*request, _request_timeout=_TIMEOUT_SECONDS)
        data: bytes = await response.read()  # type: ignore[no-untyped-call]
        if response.status >= 400:
            raise ApiError(response.status, data)
        return data
