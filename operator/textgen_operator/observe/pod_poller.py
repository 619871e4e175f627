"""A watch on what Kubernetes cannot tell: each pod's download progress and its runtime's /status.

Like the other watches it only enqueues a key, and only when an answer changed. A pod that cannot be reached, as from an
operator outside the cluster, has no answer, and its status then rests on what the kubelet says.
"""

import asyncio
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import aiohttp
from pydantic import ValidationError
from yarl import URL

from textgen_operator.kube.names import FETCH, RUNTIME
from textgen_operator.kube.work_queue import Key
from textgen_operator.observe.pods import Answer, Pod
from textgen_runtime.protocol.pod import ADMIN_PORT, RuntimeStatus, State
from textgen_runtime.protocol.weights import PROGRESS_PATH, Progress

_STARTING_PERIOD_SECONDS = 1
_PERIOD_SECONDS = 3
_TIMEOUT = aiohttp.ClientTimeout(total=2)
_FORGIVEN_MISSES = 3
_LONGEST_ANSWER = 65536
_KEY_BURST = 5
_KEY_QUIET_SECONDS = 60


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
class _Follower:
    task: asyncio.Task[None] = field(init=False)
    asked: asyncio.Event = field(default_factory=asyncio.Event)
    answer: Answer | None = None


class PodPoller:
    def __init__(self, session: aiohttp.ClientSession, changed: Callable[[Key], None], port: int = ADMIN_PORT) -> None:
        self._session = session
        self._changed = changed
        self._port = port
        self._followers: dict[Key, dict[tuple[str, URL], _Follower]] = {}

    async def answers(self, key: Key, pods: Sequence[Pod]) -> dict[str, Answer | None]:
        """Returns the answers by pod UID. From now on exactly these pods of the service are followed."""
        before, now = self._followers.pop(key, {}), {}
        for pod in pods:
            if url := self._url(pod):
                now[pod.uid, url] = before.pop((pod.uid, url)) if (pod.uid, url) in before else self._start(key, url)
        for follower in before.values():
            follower.task.cancel()
        if now:
            self._followers[key] = now
        # Waiting for each first answer keeps a restarted operator from writing a status that knows less.
        for follower in now.values():
            await follower.asked.wait()
        return {uid: follower.answer for (uid, _), follower in now.items()}

    def close(self) -> None:
        for followers in self._followers.values():
            for follower in followers.values():
                follower.task.cancel()

    def _url(self, pod: Pod) -> URL | None:
        for container, path in ((RUNTIME, "/status"), (FETCH, PROGRESS_PATH)):
            if pod.ip and not pod.eviction and pod.container(container).running:
                return URL.build(scheme="http", host=pod.ip, port=self._port, path=path)
        return None

    def _start(self, key: Key, url: URL) -> _Follower:
        follower = _Follower()
        follower.task = asyncio.create_task(self._follow(key, url, follower))
        return follower

    async def _follow(self, key: Key, url: URL, follower: _Follower) -> None:
        misses, unknown_keys = 0, _UnknownKeys()
        while True:
            answer = await self._ask(url)
            if isinstance(answer, RuntimeStatus):
                damped = unknown_keys.damped(answer.unknown_keys, asyncio.get_running_loop().time())
                # The load changes all the time, and no plan depends on it.
                answer = answer.model_copy(update={"in_flight": 0, "queued": 0, "unknown_keys": damped})
            misses = 0 if answer else misses + 1
            if answer != follower.answer and (answer or misses > _FORGIVEN_MISSES):
                follower.answer = answer
                if follower.asked.is_set():
                    self._changed(key)
            follower.asked.set()
            starting = isinstance(answer, RuntimeStatus) and answer.state in (State.STARTING, State.WARMING)
            await asyncio.sleep(_STARTING_PERIOD_SECONDS if starting else _PERIOD_SECONDS)

    async def _ask(self, url: URL) -> Answer | None:
        try:
            # A user may bring the pod's image, so its answer is bounded and may send us nowhere else.
            async with self._session.get(url, timeout=_TIMEOUT, allow_redirects=False, auto_decompress=False) as reply:
                body = bytearray()
                while len(body) < _LONGEST_ANSWER and (chunk := await reply.content.readany()):
                    body += chunk
                if reply.status != 200:
                    return None
            if url.path == PROGRESS_PATH:
                return Progress.model_validate_json(body)
            return RuntimeStatus.model_validate_json(body)
        except (aiohttp.ClientError, TimeoutError, ValidationError):
            return None
