"""Has the engine's image pulled while the weights download.

The kubelet asks for a container's image only once the pod's init containers have ended, so a Job asks for it sooner.
That only saves time: nothing waits for the Job, it is not tried again, and status never speaks of it. If the image
cannot be pulled, the serving pod or the preflight says so.
"""

from collections.abc import Iterator

from textgen_crds.service import TextGenService
from textgen_operator.children.job import Step
from textgen_operator.children.pull import pull_on_likely_node, pull_on_node
from textgen_operator.findings import Diagnosis
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Ref
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.pods import Pod
from textgen_operator.plan import jobs
from textgen_operator.plan.history import History
from textgen_operator.plan.jobs import Work
from textgen_runtime.engines.accelerators import device_of
from textgen_runtime.protocol.weights import Progress


def pulling(observed: Observed, diagnosis: Diagnosis, history: History) -> list[Work]:
    if _is_short_of_quota(observed):
        return []
    works: dict[str, Work] = {}
    for pod, step in _steps(observed, history):
        if attempts := jobs.attempts_of(observed, step):
            works[step.prefix] = Work(keep=frozenset(job.name for job in attempts))
        # Only a real download reports progress. It also shows that our own image no longer waits for its turn.
        elif isinstance(pod.answer, Progress):
            works[step.prefix] = Work(create=step.job())
    return [*works.values(), Work(keep=_under_way(observed, diagnosis))]


def is_pull(observed: Observed, ref: Ref) -> bool:
    return ref.kind is Kind.JOB and ref.name.startswith(f"{observed.owner.name}-{names.PULL}-")


def _steps(observed: Observed, history: History) -> Iterator[tuple[Pod, Step]]:
    """Yields each pod that does not have its weights yet, with the pull that can be done meanwhile."""
    pods = [pod for pod in observed.every_pod if pod.node and not pod.gone]
    has_image = {(pod.node, pod.template) for pod in pods if pod.container(names.ENGINE).running}
    for pod in pods:
        if not pod.node or ((fetched := pod.container(names.FETCH).exit) and fetched.code == 0):
            continue
        revision = history.with_template(pod.template) if pod.template else None
        if revision and (pod.node, pod.template) not in has_image:
            yield pod, pull_on_node(observed.owner, revision.pods.template, pod.node)
        elif pod.component == names.FETCH and (step := _for_candidate(observed, history)):
            yield pod, step


def _for_candidate(observed: Observed, history: History) -> Step | None:
    """A Job fills a shared volume before the candidate has a pod. The vendor's labeller tells where that may go."""
    service = observed.resource.service
    if not (history.candidate and observed.controls.replicas and isinstance(service, TextGenService)):
        return None
    accelerator = service.spec.accelerator
    device = device_of(accelerator.type, accelerator.arch)
    return pull_on_likely_node(observed.owner, history.candidate.pods.template, device.memory_label)


def _under_way(observed: Observed, diagnosis: Diagnosis) -> frozenset[str]:
    """Returns the Jobs that still pull. They outlast the download, since deleting a pod may abort its pull."""
    return frozenset(
        pod.job
        for pod in observed.pods
        if pod.job and pod.component == names.PULL and pod.node and not pod.gone
        if not pod.container(names.PULL).exit and pod.name not in diagnosis.pods
    )


def _is_short_of_quota(observed: Observed) -> bool:
    """Whether something that the service needs is refused, and may be so for what a pull takes."""
    rejections = [pod.rejection for pod in observed.pods]
    rejections += [job.rejection for job in observed.jobs if not is_pull(observed, Ref(Kind.JOB, job.name))]
    for deployment in filter(None, [observed.deployment, observed.canary_deployment]):
        rejections += deployment.rejections.values()
    is_job_refused = any(each.write.ref.kind is Kind.JOB for each in observed.refusals)
    return is_job_refused or any(each.quota for each in rejections if each)
