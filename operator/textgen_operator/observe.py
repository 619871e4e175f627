"""Reading one service and its children.

From the API server, not from a cache: a reconcile then always sees the writes of the one before it, and there is no
copy of the cluster to keep in memory. Reconciles run only when something changed, so the reads are few.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from textgen_crds import ManifestError, TextGenService, parse
from textgen_crds.service import Metadata
from textgen_crds.status import Status
from textgen_operator import names
from textgen_operator.api import Api, ApiError
from textgen_operator.children.pod import ENGINE
from textgen_operator.objects import Kind, Manifest, is_controlled_by, is_deleting, name_of
from textgen_operator.observed import Observed
from textgen_operator.pod_poller import PodPoller
from textgen_operator.pods import Pod, parse_pod
from textgen_operator.work_queue import Key


async def observe(api: Api, poller: PodPoller, key: Key) -> Observed | None:
    """`None` if the resource is gone or going. The garbage collector does the rest."""
    resource = await api.get(Kind.TEXTGEN_SERVICE, key.name)
    if resource is None or is_deleting(resource):
        await poller.answers(key, [])
        return None
    metadata = Metadata.model_validate(resource["metadata"])

    # By name, which also finds an object that is not ours, or that lost its labels.
    gets = (api.get(kind, name) for kind, name in names.child_names(key.name).items())
    named = [found for found in await asyncio.gather(*gets) if found]
    label = f"{names.SERVICE_LABEL}={key.name}"
    all_jobs, all_pods = await asyncio.gather(api.select(Kind.JOB, labels=label), api.select(Kind.POD, labels=label))

    jobs = [job for job in all_jobs if is_controlled_by(job, metadata.uid)]
    pods = [parse_pod(pod) for pod in all_pods]
    answers = await poller.answers(key, pods)
    podless = [job for job in jobs if all(pod.job != name_of(job) for pod in pods)]
    return Observed(
        metadata=metadata,
        status=Status.read(resource.get("status")),
        service=_parsed(resource),
        children={Kind.of(found): found for found in named if is_controlled_by(found, metadata.uid)},
        strangers=[found for found in named if not is_controlled_by(found, metadata.uid)],
        jobs=jobs,
        job_refusals={name_of(job): refusal for job in podless if (refusal := await _refusal(api, job))},
        pods=[replace(pod, answer=answers.get(pod.uid), engine_log=await _engine_log(api, pod)) for pod in pods],
        now=datetime.now(UTC),
    )


def _parsed(resource: Manifest) -> TextGenService | str:
    try:
        return parse(resource)
    except ManifestError as error:
        return str(error)


async def _refusal(api: Api, job: Manifest) -> str | None:
    events = await api.select(Kind.EVENT, fields=f"involvedObject.uid={job['metadata']['uid']},reason=FailedCreate")
    return str(events[-1]["message"]) if events else None


async def _engine_log(api: Api, pod: Pod) -> str:
    """A termination message would not do: it holds 80 lines, and an engine's root cause is further up."""
    engine = pod.container(ENGINE)
    if engine.exit and not engine.started and not pod.gone:
        with suppress(ApiError, TimeoutError):
            return await api.log(pod.name, ENGINE, previous=engine.exit_is_previous)
    return ""
