"""Steady load: a few clients that each ask one question after another, and never try again."""

import contextlib
import random
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import httpx

from testbed.soak.judge import Outcome, Received, judge
from testbed.soak.questions import QUESTIONS, Question

HANG_SECONDS = 60
_CONNECT_SECONDS = 5
_PAUSE_SECONDS = 1.0  # On average. It leaves the CPU on which a new pod starts.
# A kept connection stays with its pod whatever the Service does, and a new one follows the Service.
_KEEPS_CONNECTION = (True, True, True, False)


@dataclass(frozen=True)
class Request:
    client: int
    question: str
    began: float
    ended: float
    outcome: Outcome
    detail: str
    revision: str | None = None


def ask(http: httpx.Client, question: Question, patience: float = HANG_SECONDS, model: str | None = None) -> Received:
    got, deadline = Received(), time.monotonic() + patience
    timeout = httpx.Timeout(patience, connect=_CONNECT_SECONDS)
    body = question.body() | ({"model": model} if model else {})
    try:
        with http.stream("POST", "chat/completions", json=body, timeout=timeout) as reply:
            got.status, got.revision = reply.status_code, reply.headers.get("x-textgen-revision")
            for part in reply.iter_bytes():
                got.body += part
                if time.monotonic() > deadline:  # Heartbeats would put off a read timeout for ever.
                    got.overdue = True
                    break
    except (httpx.ReadTimeout, httpx.WriteTimeout):
        got.overdue = True
    except httpx.TransportError as error:
        got.broke = repr(error)
    return got


class Load:
    def __init__(self, url: str, seed: int) -> None:
        self._url, self._seed = url, seed
        self._stop = threading.Event()
        self._clients: list[Future[None]] = []
        self._taken = 0
        self._is_paused = False
        self._model: str | None = None
        self.patience: float = HANG_SECONDS
        """After so many seconds a request counts as hung."""
        self.requests: list[Request] = []
        """In the order in which they ended."""

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with ThreadPoolExecutor(len(_KEEPS_CONNECTION)) as pool:
            self._clients = [pool.submit(self._client, number) for number in range(len(_KEEPS_CONNECTION))]
            try:
                yield
            finally:
                self.stop()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    @contextlib.contextmanager
    def waiting_longer(self, seconds: float) -> Iterator[None]:
        self.patience += seconds
        try:
            yield
        finally:
            self.patience -= seconds

    @contextlib.contextmanager
    def asking_for(self, model: str) -> Iterator[None]:
        self._model = model
        try:
            yield
        finally:
            self._model = None

    def stop(self) -> None:
        """Waits for the requests under way, so that each is counted."""
        self._stop.set()
        for client in self._clients:
            client.result()

    def take(self) -> list[Request]:
        """The requests that have ended since the last call."""
        new = self.requests[self._taken :]
        self._taken += len(new)
        return new

    def unanswered_since(self, moment: float) -> set[int]:
        """The clients that have had no good reply to a request begun after this."""
        answered = {each.client for each in self.requests if each.began > moment and each.outcome is Outcome.GOOD}
        return set(range(len(_KEEPS_CONNECTION))) - answered

    def unrouted(self) -> set[int]:
        """The clients whose last reply did not come through a router."""
        last = {each.client: each.revision for each in self.requests}
        return {client for client, revision in last.items() if revision is None}

    def _client(self, number: int) -> None:
        chance = random.Random(f"{self._seed} {number}")
        limits = httpx.Limits(max_keepalive_connections=int(_KEEPS_CONNECTION[number]), keepalive_expiry=5)
        with httpx.Client(base_url=self._url, limits=limits, trust_env=False) as http:
            while True:
                for question in chance.sample(QUESTIONS, len(QUESTIONS)):
                    if self._stop.wait(chance.uniform(0, 2 * _PAUSE_SECONDS)):
                        return
                    if not self._is_paused:
                        self._ask(number, http, question)

    def _ask(self, client: int, http: httpx.Client, question: Question) -> None:
        began, got = time.monotonic(), ask(http, question, self.patience, self._model)
        judged = judge(question, got)
        self.requests.append(Request(client, question.name, began, time.monotonic(), *judged, got.revision))
