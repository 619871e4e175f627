"""Reading one service and its children.

From the API server, not from a cache: a reconcile then always sees the writes of the one before it, and there is no
copy of the cluster to keep in memory. Reconciles run only when something changed, so the reads are few.
"""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from textgen_crds.manifest import ManifestError, parse
from textgen_crds.service import Metadata, TextGenService
from textgen_crds.status import Status
from textgen_operator import names
from textgen_operator.api import Api, ApiError
from textgen_operator.claims import named_claims
from textgen_operator.memory import KeptTemplate
from textgen_operator.nodes import Nodes
from textgen_operator.objects import Kind, Manifest, annotation, is_controlled_by, is_deleting, name_of
from textgen_operator.observed import Observed
from textgen_operator.pod_poller import PodPoller
from textgen_operator.pods import Pod, parse_pod
from textgen_operator.work_queue import Key

# Events that tell what no status does: why a Job has no pod, a claim no volume, or a pod no container.
_COMPLAINTS = {
    "FailedCreate",
    "FailedBinding",
    "ProvisioningFailed",
    "FailedMount",
    "FailedAttachVolume",
    "FailedCreatePodSandBox",
}


class Observer:
    def __init__(self, poller: PodPoller, kinds: Collection[Kind]) -> None:
        """`kinds` are those of children that the operator has the right to read."""
        self._poller = poller
        self._kinds = kinds
        self._nodes = Nodes()

    async def observe(self, api: Api, key: Key) -> Observed | None:
        """`None` if the resource is gone or going. The garbage collector does the rest."""
        resource = await api.get(Kind.TEXTGEN_SERVICE, key.name)
        if resource is None or is_deleting(resource):
            await self._poller.answers(key, [])
            return None
        metadata, service = Metadata.model_validate(resource["metadata"]), _parsed(resource)

        # By name, which also finds an object that is not ours, or that lost its labels.
        wanted = [(kind, name) for kind, name in names.child_names(key.name).items() if kind in self._kinds]
        wanted += [] if isinstance(service, str) else [(Kind.CLAIM, name) for name in named_claims(service)]
        found = [each for each in await asyncio.gather(*(api.get(kind, name) for kind, name in wanted)) if each]
        label = f"{names.SERVICE_LABEL}={key.name}"
        lists = (api.select(kind, labels=label) for kind in (Kind.JOB, Kind.POD, Kind.CLAIM))
        all_jobs, all_pods, claims = await asyncio.gather(*lists)

        claims += [each for each in found if Kind.of(each) is Kind.CLAIM]
        named = [each for each in found if Kind.of(each) is not Kind.CLAIM]
        children = {Kind.of(each): each for each in named if is_controlled_by(each, metadata.uid)}
        claims += await _unlabelled_claim(api, children.get(Kind.DEPLOYMENT), claims)
        jobs = [job for job in all_jobs if is_controlled_by(job, metadata.uid)]
        pods = [parse_pod(pod) for pod in all_pods]
        stuck = [
            *(job for job in jobs if _was_taken_up(job) and all(pod.job != name_of(job) for pod in pods)),
            *(claim for claim in claims if claim["status"].get("phase") == "Pending"),
            *(manifest for manifest, pod in zip(all_pods, pods, strict=True) if pod.is_being_set_up),
        ]
        complaints = {name_of(each): said for each in stuck if (said := await _complaint(api, each))}
        answers = await self._poller.answers(key, pods)
        accelerator = None if isinstance(service, str) else service.spec.accelerator.type
        return Observed(
            metadata=metadata,
            status=Status.read(resource.get("status")),
            service=service,
            children=children,
            strangers=[each for each in named if not is_controlled_by(each, metadata.uid)],
            jobs=jobs,
            claims={name_of(claim): claim for claim in claims},
            complaints=complaints,
            # At 0 replicas a claim may wait for its first pod for ever, and holds nothing up.
            may_get_complaints=bool(stuck and (jobs or pods)),
            pods=[
                replace(
                    pod,
                    answer=answers.get(pod.uid),
                    complaint=complaints.get(pod.name),
                    engine_log=await _engine_log(api, pod),
                )
                for pod in pods
            ],
            device_memory=await self._nodes.device_memory(api, accelerator) if accelerator else None,
            now=datetime.now(UTC),
        )


def _parsed(resource: Manifest) -> TextGenService | str:
    try:
        return parse(resource)
    except ManifestError as error:
        return str(error)


async def _unlabelled_claim(api: Api, deployment: Manifest | None, listed: list[Manifest]) -> list[Manifest]:
    """The pods' own, which would otherwise be taken for deleted."""
    kept = KeptTemplate.read(annotation(deployment, names.KEPT_TEMPLATE))
    if kept is None or kept.claim is None or kept.claim.name in map(name_of, listed):
        return []
    return [claim] if (claim := await api.get(Kind.CLAIM, kept.claim.name)) else []


def _was_taken_up(job: Manifest) -> bool:
    """In a burst, Jobs queue for their controller. Asking after each all that time would cost the burst's square."""
    return "startTime" in job.get("status", {})


async def _complaint(api: Api, subject: Manifest) -> str | None:
    events = await api.select(Kind.EVENT, fields=f"involvedObject.uid={subject['metadata']['uid']}")
    # A pod's first mount often fails once, before the kubelet has heard of a new ConfigMap.
    said = [event["message"] for event in events if event.get("reason") in _COMPLAINTS]
    return next((message for message in reversed(said) if "failed to sync" not in message), None)


async def _engine_log(api: Api, pod: Pod) -> str:
    """A termination message would not do: it holds 80 lines, and an engine's root cause is further up."""
    engine = pod.container(names.ENGINE)
    if engine.exit and not engine.started and not pod.gone:
        with suppress(ApiError, TimeoutError):
            return await api.log(pod.name, names.ENGINE, previous=engine.exit_is_previous)
    return ""
