"""Reading one service and its children.

They come from the API server and not from a cache: a reconcile then always sees the writes of the one before it, and
there is no copy of the cluster to keep in memory. Reconciles run only when something changed, so the reads are few.
"""

import asyncio
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from textgen_crds.service import TextGenService
from textgen_operator.kube import names
from textgen_operator.kube.api import Api, ApiError
from textgen_operator.kube.lister import Lister
from textgen_operator.kube.objects import Kind, Manifest, Ref, annotation, is_deleting, name_of
from textgen_operator.kube.work_queue import Key
from textgen_operator.kube.writes import Write
from textgen_operator.observe.children import is_refused_pods
from textgen_operator.observe.events import latest_warning, no_node_because, node_is_coming
from textgen_operator.observe.groups import is_of_a_group
from textgen_operator.observe.model_use import seconds_to_sweep
from textgen_operator.observe.namespace_models import NamespaceModels
from textgen_operator.observe.nodes import Nodes
from textgen_operator.observe.observed import Observed, Resource
from textgen_operator.observe.pod_poller import PodPoller
from textgen_operator.observe.pods import Pod, parse_pod
from textgen_operator.observe.revisions import Revision, parse_revision

_LISTED = (Kind.POD, Kind.JOB, Kind.CLAIM, Kind.CONTROLLER_REVISION)
_OF_GROUPS = (Kind.STATEFUL_SET, Kind.SERVICE, Kind.NETWORK_POLICY)
_SET_UP_POLL_SECONDS = 5
_CAPACITY_POLL_SECONDS = 15  # A pod may wait for a device for days.


class Observer:
    def __init__(self, poller: PodPoller, lister: Lister, kinds: Collection[Kind]) -> None:
        """`kinds` are those of the children with fixed names that a service may have."""
        self._poller = poller
        self._lister = lister
        self._kinds = kinds
        self._nodes = Nodes()
        self._models = NamespaceModels()

    async def observe(self, api: Api, key: Key) -> Observed | None:
        """Returns `None` if the resource is gone or going. The garbage collector does the rest."""
        manifest = await api.get(Kind.TEXTGEN_SERVICE, key.name)
        if manifest is None or is_deleting(manifest):
            self._lister.forget(key)
            await self._poller.answers(key, [])
            return None
        resource, now = Resource.read(manifest), datetime.now(UTC)
        objects = await self._objects(api, key, resource)
        pods = [parse_pod(each) for ref, each in objects.items() if ref.kind is Kind.POD]
        held_up = _held_up(objects, pods)
        unschedulable = [Ref(Kind.POD, pod.name) for pod in pods if pod.unschedulable and not pod.gone]
        events = {ref: await _events(api, objects[ref]) for ref in (*held_up, *unschedulable)}
        warnings = {ref: warning for ref in held_up if (warning := latest_warning(events[ref]))}
        answers = await self._poller.answers(key, pods, resource.controls)
        demand = self._poller.demand(key)
        pods = [
            replace(
                pod,
                answer=answers.get(pod.uid),
                warning=warnings.get(Ref(Kind.POD, pod.name)),
                node_is_coming=pod.node_is_coming or node_is_coming(events.get(Ref(Kind.POD, pod.name), []), now),
                no_node_because=no_node_because(events.get(Ref(Kind.POD, pod.name), [])),
                engine_log=await _engine_log(api, pod),
                supply=await self._nodes.supply(api, pod),
            )
            for pod in pods
        ]
        children = [each for ref, each in objects.items() if ref.kind is not Kind.POD]
        replica_sets = await _replica_sets(api, key, objects)
        for refused in filter(is_refused_pods, replica_sets):
            if warning := latest_warning(await _events(api, refused)):
                warnings[Ref.to(refused)] = warning
        observed = replace(Observed.of(now, resource, children, pods, warnings, replica_sets), demand=demand)

        if seconds_to_sweep(observed) == 0:
            observed = replace(observed, models_in_use=await self._models.in_use(api, key.namespace, now))

        waits = any(pod.wait for pod in (*observed.servers, *observed.canaries))
        waits = waits or any(not group.pod.ready for group in observed.groups)
        look_again_in = _CAPACITY_POLL_SECONDS if unschedulable or replica_sets or waits else None
        # At 0 replicas a claim may wait for its first pod for ever.
        starting = (pod for pod in observed.pods if not (pod.ending or (pod.is_router and pod.ready)))
        if held_up and (observed.jobs or any(starting)):
            look_again_in = _SET_UP_POLL_SECONDS
        return replace(observed, device_memory=await self._device_memory(api, resource), look_again_in=look_again_in)

    def expect(self, key: Key, writes: Sequence[Write]) -> None:
        """Must be called before they are sent, so that the next observation has what they create."""
        self._lister.expect(key, (write.ref for write in writes))
        self._models.expect(key.namespace, writes, datetime.now(UTC))

    async def _objects(self, api: Api, key: Key, resource: Resource) -> dict[Ref, Manifest]:
        """Reading by name also finds an object that is not ours, or that has lost its labels."""
        lists = await asyncio.gather(*(self._lister.children(api, key, kind) for kind in _LISTED))
        objects = {Ref.to(each): each for listed in lists for each in listed}
        revisions = [parse_revision(each) for ref, each in objects.items() if ref.kind is Kind.CONTROLLER_REVISION]
        in_use = [each.pods for each in revisions if each and not each.record.withdrawn]
        mounted = {pods.claim.name for pods in in_use if pods.claim}
        mounted |= {name for pods in in_use if pods.adapters for name in pods.adapters.claims}
        if any(each.pods.nodes > 1 for each in revisions if each) or any(map(is_of_a_group, objects.values())):
            of_groups = f"{names.SERVICE_LABEL}={key.name},{names.GROUP_LABEL}"
            lists = await asyncio.gather(*(api.select(kind, labels=of_groups) for kind in _OF_GROUPS))
            objects |= {Ref.to(each): each for listed in lists for each in listed}
        wanted = [ref for ref in names.fixed_children(key.name) if ref.kind in self._kinds]
        if _may_have_canary(resource, filter(None, revisions)):
            wanted += names.canary_children(key.name)
        wanted += [Ref(Kind.CLAIM, name) for name in {*resource.named_claims, *resource.adapter_claims, *mounted}]
        # A service that asks for no routers is spared all reads for them but one, which finds any that are left.
        for_routers, routers_config = names.router_children(key.name), names.router_child(key.name, Kind.CONFIG_MAP)
        wanted += for_routers if resource.controls and resource.controls.routed else [routers_config]
        objects |= await _named(api, set(wanted) - objects.keys())
        if routers_config in objects:
            objects |= await _named(api, set(for_routers) - {*wanted, *objects})
        return objects

    async def _device_memory(self, api: Api, resource: Resource) -> int | None:
        if not isinstance(resource.service, TextGenService):
            return None
        return await self._nodes.device_memory(api, resource.service.spec.accelerator.type)


def _may_have_canary(resource: Resource, revisions: Iterable[Revision]) -> bool:
    """Status is written last, so it still names a canary whose children a killed operator has left behind."""
    is_asked_for = resource.controls and resource.controls.rollout.canary
    return bool(is_asked_for or resource.status.canary or any(each.record.canary for each in revisions))


async def _named(api: Api, refs: Collection[Ref]) -> dict[Ref, Manifest]:
    found = await asyncio.gather(*(api.get(*ref) for ref in sorted(refs, key=str)))
    return {Ref.to(each): each for each in found if each}


def _held_up(objects: dict[Ref, Manifest], pods: Sequence[Pod]) -> list[Ref]:
    """Returns the Jobs and groups that lack a pod, the claims with no volume, and the pods with no container."""
    busy_jobs, ranks = {pod.job for pod in pods}, Counter(pod.group for pod in pods)
    refs = [Ref(Kind.POD, pod.name) for pod in pods if pod.is_being_set_up]
    for ref, manifest in objects.items():
        status = manifest.get("status", {})
        # In a burst, Jobs queue for their controller. Asking after each all that time would cost the burst's square.
        is_refused_job = ref.kind is Kind.JOB and "startTime" in status and name_of(manifest) not in busy_jobs
        lacks_ranks = ref.kind is Kind.STATEFUL_SET and ranks[ref.name] < manifest["spec"]["replicas"]
        if is_refused_job or lacks_ranks or (ref.kind is Kind.CLAIM and status.get("phase") == "Pending"):
            refs.append(ref)
    return refs


async def _events(api: Api, subject: Manifest) -> list[Manifest]:
    return await api.select(Kind.EVENT, fields=f"involvedObject.uid={subject['metadata']['uid']}")


async def _replica_sets(api: Api, key: Key, objects: dict[Ref, Manifest]) -> list[Manifest]:
    """They tell whose pods are refused, and which template 0.1.0 was replacing. At other times they are not read."""
    deployments = (objects.get(names.deployment_of(key.name, side)) for side in (names.SERVER, names.CANARY))
    if any(is_refused_pods(each) or not annotation(each, names.ROLLOUT) for each in deployments if each):
        sides = f"{names.COMPONENT_LABEL} in ({names.SERVER},{names.CANARY})"
        return await api.select(Kind.REPLICA_SET, labels=f"{names.SERVICE_LABEL}={key.name},{sides}")
    return []


async def _engine_log(api: Api, pod: Pod) -> str:
    """A termination message would not do: it holds 80 lines, and an engine's root cause is further up."""
    engine = pod.container(names.ENGINE)
    is_well = pod.ready if pod.rank else engine.started  # A follower counts as started while its group still loads.
    if pod.variant and engine.exit and not is_well and not pod.gone:
        with suppress(ApiError, TimeoutError):
            return await api.log(pod.name, names.ENGINE, previous=engine.exit_is_previous)
    return ""
