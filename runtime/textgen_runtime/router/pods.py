"""The pods of a service: which there are, on which side, and which of them are ready."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from textgen_runtime.protocol.router import RouterConfig
from textgen_runtime.router.discovery import Endpoint, Listing
from textgen_runtime.router.pod import Pod

# A pod takes requests for five seconds after it has said that it is draining, so this is soon enough.
_PERIOD_SECONDS = 1.0
_EAGER_SECONDS = 0.2  # for a pod that is not ready, while a request waits for one


class Pods:
    def __init__(
        self, config: Callable[[], RouterConfig], changed: Callable[[], None], awaited: Callable[[], bool]
    ) -> None:
        self._config = config
        self._changed = changed
        self._awaited = awaited
        self._pods: dict[Endpoint, Pod] = {}
        self._stable, self._canary = Listing(self._answers), Listing(self._answers)
        self._listed = False
        self._known = False
        self._reconfigured = asyncio.Event()
        self.context_length: int | None = None
        """As a stable pod last reported it. It is kept while the service sleeps."""
        self.empty_since: float | None = time.monotonic()
        """Set while no stable pod is ready."""
        self.stable: list[Pod] = []
        """The stable side's ready pods."""
        self.canary: list[Pod] = []
        """The canary's ready pods, while it has a weight."""

    @property
    def known(self) -> bool:
        """Whether it has once heard what each pod has to say. Before that, having none ready means nothing."""
        pods = self._pods.values()
        self._known = self._known or (self._listed and all(pod.asked and not pod.is_unproven for pod in pods))
        return self._known

    @property
    def all(self) -> list[Pod]:
        return list(self._pods.values())

    def revision_of(self, pod: Pod) -> int | None:
        config = self._config()
        side = config.canary if pod.endpoint in self._canary.endpoints else config.stable
        return config.revisions.get(pod.endpoint.address, side.revision if side else None)

    def reconfigure(self) -> None:
        self._reconfigured.set()
        self._sort()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as followers:
            while True:
                self._reconfigured.clear()
                config = self._config()
                await asyncio.gather(self._stable.refresh(config.stable), self._canary.refresh(config.canary))
                for endpoint in (self._stable.endpoints | self._canary.endpoints).keys() - self._pods.keys():
                    self._pods[endpoint] = pod = Pod(endpoint, lambda: self._config().service, self._sort)
                    followers.create_task(self._follow(pod))
                self._listed = True
                self._sort()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._reconfigured.wait(), _PERIOD_SECONDS)

    def _answers(self, endpoint: Endpoint) -> bool:
        return endpoint in self._pods and self._pods[endpoint].is_ours

    async def _follow(self, pod: Pod) -> None:
        """Polls the pod for as long as DNS lists it, or it has a request of ours."""
        try:
            while pod.open or pod.endpoint in self._stable.endpoints or pod.endpoint in self._canary.endpoints:
                await pod.look()
                eager = self._awaited() and not pod.ready
                await asyncio.sleep(_EAGER_SECONDS if eager else _PERIOD_SECONDS)
        finally:
            del self._pods[pod.endpoint]
            pod.close()

    def _sort(self) -> None:
        canary = self._config().canary
        ready = [pod for pod in self._pods.values() if pod.ready]
        of_canary = [pod for pod in ready if pod.endpoint in self._canary.endpoints]
        self.stable = [pod for pod in ready if pod.endpoint in self._stable.endpoints and pod not in of_canary]
        self.canary = of_canary if canary and canary.weight else []
        self.empty_since = None if self.stable else self.empty_since or time.monotonic()
        if self.stable and (status := self.stable[-1].status):
            self.context_length = status.context_length
        self._changed()
