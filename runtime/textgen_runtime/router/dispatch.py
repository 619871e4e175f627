"""Gets one request to a pod: at once, after holding it, or at the second try."""

import asyncio
import time
from collections.abc import Callable

from textgen_runtime.http.errors import ApiError
from textgen_runtime.protocol.router import REVISION_HEADER, RouterConfig
from textgen_runtime.router import asleep, upstream
from textgen_runtime.router.choice import Chooser
from textgen_runtime.router.holding import Holding
from textgen_runtime.router.metrics import Metrics
from textgen_runtime.router.pod import Pod
from textgen_runtime.router.pods import Pods
from textgen_runtime.router.question import Question
from textgen_runtime.router.stream_errors import read_error
from textgen_runtime.router.visit import Visit

_REVISION_HEADER = REVISION_HEADER.encode()


class Dispatcher:
    def __init__(
        self, config: Callable[[], RouterConfig], require_key: Callable[[Visit], None], metrics: Metrics
    ) -> None:
        self._config = config
        self._require_key = require_key
        self._metrics = metrics
        self.holding = holding = Holding()
        self.pods = Pods(config, holding.look_again, lambda: holding.count > 0)
        self._chooser = Chooser(self.pods)
        self._aborted: ApiError | None = None

    async def dispatch(self, visit: Visit, question: Question) -> None:
        failed: Pod | None = None
        while True:
            pod = self._chooser.choose(question, self._config(), but=failed) or await self._wait(visit, question)
            if pod is None or await self._try(pod, visit, question, last=failed is not None):
                return
            failed = pod
            visit.notes["first_pod"] = pod.endpoint.address
            self._metrics.retries.inc()

    def abort(self, error: ApiError) -> None:
        self._aborted = error
        self.holding.look_again()
        for pod in self.pods.all:
            pod.api.abort(error)

    async def _try(self, pod: Pod, visit: Visit, question: Question, *, last: bool) -> bool:
        """Returns False if the caller has been sent nothing of this pod's, and another pod may do better."""
        revision = self.pods.revision_of(pod)  # now, since the config may have moved on when the reply comes
        pod.open += 1
        try:
            with await upstream.send(pod.api, visit.exchange) as response:
                body = None
                if response.status in (429, 503) and not last:
                    body = await response.read_all()
                    if await self._may_go_elsewhere(pod, read_error(body).error.code):
                        return False
                if named := response.headers.get(_REVISION_HEADER):
                    visit.revision = named.decode("latin-1")
                elif revision is not None:
                    visit.revision = visit.exchange.reply_headers[REVISION_HEADER] = str(revision)
                await visit.relay(response, body)
                return True
        except OSError:
            pod.doubt()
            if last:
                raise ApiError("engine_error", "two pods in turn stopped before they answered") from None
            return False
        finally:
            pod.open -= 1

    async def _may_go_elsewhere(self, pod: Pod, code: str) -> bool:
        """Whether another pod may get what this one refused. Being busy moves no conversation to another revision."""
        if code == "not_ready":  # which a ready pod also says, of an adapter that it has not warmed
            await pod.look()
        elif code != "overloaded":
            return False
        side = self.pods.canary if pod in self.pods.canary else self.pods.stable
        return not pod.ready or any(each is not pod for each in side)

    async def _wait(self, visit: Visit, question: Question) -> Pod | None:
        """Returns the pod that has become ready, or None if the request needed none and has been answered."""
        self._require_key(visit)
        config = self._config()
        if not asleep.needs_a_pod(visit):
            asleep.answer(visit, config, config.context_length or self.pods.context_length)
            return None
        asleep.require_answerable(visit, config)
        visit.name()
        if question.stream:
            visit.keep_alive()
        began, limits = time.monotonic(), config.limits
        try:
            async with asyncio.timeout(limits.request_timeout_seconds):
                most = limits.max_concurrency + limits.max_queue
                return await self.holding.until(lambda: self._find(question), visit.exchange.caller, most)
        except TimeoutError:
            waited = (
                f"no pod became ready within limits.requestTimeoutSeconds, which is {limits.request_timeout_seconds}"
            )
            raise asleep.no_pod(waited + self._pods_problem()) from None
        finally:
            visit.notes["held_ms"] = round((time.monotonic() - began) * 1000)
            self._metrics.hold_seconds.observe(time.monotonic() - began)

    def _find(self, question: Question) -> Pod | None:
        config = self._config()
        if self._aborted:
            raise self._aborted
        if not (pod := self._chooser.choose(question, config)) and config.unavailable:
            raise asleep.no_pod(config.unavailable)
        return pod

    def _pods_problem(self) -> str:
        problems = [pod.status.problem for pod in self.pods.all if pod.is_ours and pod.status and pod.status.problem]
        return f"; a pod reports {problems[0].reason}" if problems else ""
