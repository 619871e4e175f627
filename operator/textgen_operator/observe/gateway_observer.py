"""Reading one gateway, and knowing which gateways a change of a service concerns."""

import asyncio
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime

from textgen_crds.gateway import LABEL_SUFFIX
from textgen_operator.kube import names
from textgen_operator.kube.api import Api
from textgen_operator.kube.objects import Kind, Manifest, is_deleting, name_of
from textgen_operator.kube.work_queue import Key
from textgen_operator.observe.gateway import Member, ObservedGateway
from textgen_operator.observe.pod_poller import PodPoller
from textgen_operator.observe.pods import parse_pod


def gateway_name(key: Key) -> str | None:
    """A gateway waits in the queue under its children's label. Returns `None` for the key of a service."""
    return key.name.removesuffix(LABEL_SUFFIX) if key.name.endswith(LABEL_SUFFIX) else None


class GatewayObserver:
    def __init__(self, poller: PodPoller, kinds: Collection[Kind]) -> None:
        """`kinds` are those of the children that the operator has the right to read."""
        self._poller = poller
        self._kinds = kinds

    async def observe(self, api: Api, key: Key, name: str) -> ObservedGateway | None:
        """Returns `None` if the resource is gone or going."""
        manifest = await api.get(Kind.TEXTGEN_GATEWAY, name)
        if manifest is None or is_deleting(manifest):
            await self._poller.answers(key, [])
            return None
        services, listed, found = await asyncio.gather(
            api.select(Kind.TEXTGEN_SERVICE),
            api.select(Kind.POD, labels=f"{names.SERVICE_LABEL}={key.name}"),
            asyncio.gather(*(api.get(*ref) for ref in names.gateway_children(name) if ref.kind in self._kinds)),
        )
        pods = [parse_pod(each) for each in listed]
        answers = await self._poller.answers(key, pods)
        return ObservedGateway.of(
            datetime.now(UTC),
            manifest,
            [each for each in services if not is_deleting(each)],
            [each for each in found if each],
            [replace(pod, answer=answers.get(pod.uid)) for pod in pods],
        )


class GatewayIndex:
    """The gateways of each namespace. Most changes of a service's status, such as a download's, concern none."""

    def __init__(self) -> None:
        self._gateways: defaultdict[str, set[Key]] = defaultdict(set)
        self._members: dict[Key, Member] = {}

    def gateway_changed(self, namespace: str, name: str, *, gone: bool) -> Key:
        key = Key(namespace, name + LABEL_SUFFIX)
        if gone:
            self._gateways[namespace].discard(key)
        else:
            self._gateways[namespace].add(key)
        return key

    def service_changed(self, namespace: str, manifest: Manifest, *, gone: bool) -> Collection[Key]:
        """Returns the gateways that need a reconcile."""
        key, gateways = Key(namespace, name_of(manifest)), self._gateways.get(namespace, ())
        before = self._members.pop(key, None)
        if gateways and not gone and not is_deleting(manifest):
            self._members[key] = Member.read(manifest)
            if self._members[key] == before:
                return ()
        return gateways
