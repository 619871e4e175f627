"""One pod, followed through its own admin port, which says sooner than Kubernetes when it is ready or draining."""

import asyncio
import time
from collections.abc import Callable

from textgen_runtime.http.errors import ApiError
from textgen_runtime.protocol.pod import RuntimeStatus, State
from textgen_runtime.router import discovery
from textgen_runtime.router.discovery import Endpoint
from textgen_runtime.router.policies.target import Target
from textgen_runtime.router.upstream import client_for
from textgen_runtime.server import log

_ANSWER_SECONDS = 3
_FORGIVEN_SECONDS = 5  # of silence, which may be only a busy front
_LOST_SECONDS = 20  # of silence, after which its node is taken for lost, and no reset will ever come from there


class Pod(Target):
    def __init__(self, endpoint: Endpoint, service: Callable[[], str], changed: Callable[[], None]) -> None:
        super().__init__(f"{endpoint.address}:{endpoint.port}")
        self.endpoint = endpoint
        self.api = client_for(endpoint.address, endpoint.port)
        self._admin = client_for(endpoint.address, endpoint.admin_port)
        self._service = service
        self._changed = changed
        self._answering_since: float | None = None
        self._answered_at = time.monotonic()
        self.asked = False
        self.status: RuntimeStatus | None = None
        """What it last said, if it still answers."""
        self.is_ours = False
        self.ready = False
        self.adapters: frozenset[str] = frozenset()

    @property
    def is_unproven(self) -> bool:
        """It is ready, but names no service, and DNS has not yet listed it for long enough."""
        return bool(self.status and self.status.state is State.READY and not self.status.service and not self.is_ours)

    async def look(self) -> None:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                with await self._admin.send(b"/status") as response:
                    self._hear(RuntimeStatus.model_validate_json(await response.read_all()))
        except TimeoutError:
            self._miss(may_be_busy=True)
        except (OSError, ValueError, ApiError):  # while it fetches its weights, another program has the port
            self._miss(may_be_busy=False)
        self.asked = True

    def doubt(self) -> None:
        """It gets no request until its status next says that it is ready."""
        self._become(ready=False, adapters=self.adapters)

    def close(self) -> None:
        self.api.close()
        self._admin.close()

    def _hear(self, status: RuntimeStatus) -> None:
        self.status, self._answered_at = status, time.monotonic()
        self._answering_since = self._answering_since or self._answered_at
        if status.service:
            self.is_ours = status.service == self._service()
        else:  # Had the address passed to this pod from one of ours, DNS would have stopped listing it by now.
            self.is_ours = self._answered_at - self._answering_since >= discovery.STALE_SECONDS
        ready = self.is_ours and status.state is State.READY and not status.closed
        self._become(ready=ready, adapters=frozenset(status.adapters))

    def _miss(self, *, may_be_busy: bool) -> None:
        silence = time.monotonic() - self._answered_at
        if silence > _LOST_SECONDS:
            self.api.abort(ConnectionError("the pod has stopped answering"))
        if silence > _LOST_SECONDS or not may_be_busy:
            self.status, self._answering_since, self.is_ours = None, None, False
        if silence > _FORGIVEN_SECONDS or not may_be_busy:
            self.doubt()

    def _become(self, *, ready: bool, adapters: frozenset[str]) -> None:
        if (ready, adapters) != (self.ready, self.adapters):
            self.ready, self.adapters = ready, adapters
            log.event("pod", address=self.endpoint.address, ready=ready, adapters=sorted(adapters))
            self._changed()
