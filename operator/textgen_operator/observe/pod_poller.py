"""A watch on what Kubernetes cannot tell: each pod's download progress, and its runtime's or router's /status.

Like the other watches it only enqueues a key, and only when an answer or the demand changed. A pod that cannot be
reached, as from an operator outside the cluster, has no answer, and its status then rests on what the kubelet says.
"""

import asyncio
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import aiohttp
from pydantic import ValidationError
from yarl import URL

from textgen_operator.kube.names import FETCH, RUNTIME
from textgen_operator.kube.work_queue import Key
from textgen_operator.observe.demand import Demand, Meter
from textgen_operator.observe.observed import Controls
from textgen_operator.observe.pods import Answer, Pod
from textgen_runtime.protocol.pod import ADMIN_PORT, RuntimeStatus, State
from textgen_runtime.protocol.router import RouterStatus
from textgen_runtime.protocol.weights import PROGRESS_PATH, Progress

_QUICK_PERIOD_SECONDS = 1  # while a pod starts, and with autoscaling
_PERIOD_SECONDS = 3
_TIMEOUT_SECONDS = 2
_FORGIVEN_MISSES = 3
_LONGEST_ANSWER = 65536
_KEY_BURST = 5
_KEY_QUIET_SECONDS = 60
# They change all the time, and start a reconcile only by way of the demand.
_FLEETING = {"in_flight", "queued", "held", "relaying", "idle_seconds", "up_seconds", "seconds_without_pods"}


class _UnknownKeys:
    """Passes on the first few rises of a pod's count of unknown keys, and then none until the count has rested.

    Each rise costs a reconcile and a write, and any client can cause one.
    """

    def __init__(self) -> None:
        self._counted = self._passed_on = self._rises = 0
        self._rose_at = -math.inf

    def damped(self, counted: int, now: float) -> int:
        if counted != self._counted:
            self._rises = 1 if now - self._rose_at > _KEY_QUIET_SECONDS else self._rises + 1
            self._counted, self._rose_at = counted, now
            if self._rises <= _KEY_BURST:
                self._passed_on = counted
        return self._passed_on


@dataclass(slots=True)
class _Poll:
    pod: Pod
    """With its latest answer."""
    url: URL
    task: asyncio.Task[None] = field(init=False)
    asked: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass(slots=True)
class _Service:
    polls: dict[tuple[str, URL], _Poll] = field(default_factory=dict)
    meter: Meter | None = None
    """Only with autoscaling."""
    metering: asyncio.Task[None] | None = None
    demand: Demand = field(default_factory=Demand)

    def measure(self) -> bool:
        """Returns whether the demand has changed."""
        pods = [poll.pod for poll in self.polls.values() if poll.asked.is_set()]
        before, self.demand = self.demand, self.meter.measure(datetime.now(UTC), pods) if self.meter else Demand()
        return self.demand != before

    def close(self) -> None:
        for task in filter(None, [self.metering, *(poll.task for poll in self.polls.values())]):
            task.cancel()


class PodPoller:
    def __init__(self, session: aiohttp.ClientSession, changed: Callable[[Key], None], port: int = ADMIN_PORT) -> None:
        self._session = session
        self._changed = changed
        self._port = port
        self._services: dict[Key, _Service] = {}

    async def answers(
        self, key: Key, pods: Sequence[Pod], controls: Controls | None = None
    ) -> dict[str, Answer | None]:
        """Returns the answers by pod UID. From now on exactly these pods of the service are polled."""
        service = self._services.setdefault(key, _Service())
        before, service.polls = service.polls, {}
        for pod in pods:
            if url := self._url(pod):
                poll = before.get((pod.uid, url))
                # A pod that has just turned ready is asked anew, or a change would count as served before it had it.
                if poll is None or (pod.ready and not poll.pod.ready and not pod.is_router):
                    poll = self._start(key, service, pod, url)
                else:
                    poll.pod = replace(pod, answer=before.pop((pod.uid, url)).pod.answer)
                service.polls[pod.uid, url] = poll
        for poll in before.values():
            poll.task.cancel()
        # Waiting for each first answer keeps a restarted operator from writing a status that knows less.
        for poll in service.polls.values():
            await poll.asked.wait()
        self._set_meter(key, service, controls)
        if not (service.polls or service.meter):
            del self._services[key]
        return {uid: poll.pod.answer for (uid, _), poll in service.polls.items()}

    def demand(self, key: Key) -> Demand:
        return self._services[key].demand if key in self._services else Demand()

    def close(self) -> None:
        for service in self._services.values():
            service.close()

    def _url(self, pod: Pod) -> URL | None:
        for container, path in ((RUNTIME, "/status"), (FETCH, PROGRESS_PATH)):
            if pod.ip and not pod.ending and pod.container(container).running:
                return URL.build(scheme="http", host=pod.ip, port=self._port, path=path)
        return None

    def _set_meter(self, key: Key, service: _Service, controls: Controls | None) -> None:
        settings = (controls.autoscaling, controls.limits) if controls and controls.autoscaling else None
        if settings == (service.meter.settings if service.meter else None):
            return
        if service.metering:
            service.metering.cancel()
        service.meter = Meter(*settings) if settings else None
        service.metering = asyncio.create_task(self._keep_measuring(key, service)) if settings else None
        service.measure()

    async def _keep_measuring(self, key: Key, service: _Service) -> None:
        while True:
            await asyncio.sleep(_QUICK_PERIOD_SECONDS)
            if service.measure():
                self._changed(key)

    def _start(self, key: Key, service: _Service, pod: Pod, url: URL) -> _Poll:
        poll = _Poll(replace(pod, answer=None), url)
        poll.task = asyncio.create_task(self._keep_asking(key, service, poll))
        return poll

    async def _keep_asking(self, key: Key, service: _Service, poll: _Poll) -> None:
        misses, unknown_keys, clock = 0, _UnknownKeys(), asyncio.get_running_loop().time
        while True:
            began, before = clock(), poll.pod.answer
            listens = bool(service.meter and poll.pod.router)
            answer = await self._ask(poll, wait=_PERIOD_SECONDS if listens else 0)
            if isinstance(answer, RuntimeStatus | RouterStatus):
                answer = answer.model_copy(update={"unknown_keys": unknown_keys.damped(answer.unknown_keys, clock())})
            misses = 0 if answer else misses + 1
            if answer or misses > _FORGIVEN_MISSES:
                poll.pod = replace(poll.pod, answer=answer)
            if poll.asked.is_set():
                is_news = _lasting(poll.pod.answer) != _lasting(before)
                begins_holding = isinstance(answer, RouterStatus) and answer.held and not service.demand.is_holding
                if (begins_holding and service.measure()) or is_news:
                    self._changed(key)
            poll.asked.set()
            starting = isinstance(answer, RuntimeStatus) and answer.state in (State.STARTING, State.WARMING)
            period = _QUICK_PERIOD_SECONDS if starting or service.meter else _PERIOD_SECONDS
            await asyncio.sleep(max(0, began + period - clock()) if listens else period)

    async def _ask(self, poll: _Poll, wait: float) -> Answer | None:
        """A router that is told to wait answers as soon as it holds a request, so a wake needs no quick polling."""
        url = poll.url.with_query(wait=wait) if wait else poll.url
        timeout = aiohttp.ClientTimeout(total=wait + _TIMEOUT_SECONDS)
        try:
            # A user may bring the pod's image, so its answer is bounded and may send us nowhere else.
            async with self._session.get(url, timeout=timeout, allow_redirects=False, auto_decompress=False) as reply:
                body = bytearray()
                while len(body) < _LONGEST_ANSWER and (chunk := await reply.content.readany()):
                    body += chunk
                if reply.status != 200:
                    return None
            if url.path == PROGRESS_PATH:
                return Progress.model_validate_json(body)
            return (RouterStatus if poll.pod.is_router else RuntimeStatus).model_validate_json(body)
        except (aiohttp.ClientError, TimeoutError, ValidationError):
            return None


def _lasting(answer: Answer | None) -> object:
    return answer and answer.model_dump(exclude=_FLEETING)
