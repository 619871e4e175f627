"""Which services a caller can reach. The gateway has no keys, so it asks the services, and remembers what they say.

What it remembers lets no one in: a service checks the key of each request itself. It decides only where a key may be
sent, and what a caller is told exists.
"""

import asyncio
import itertools
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

from textgen_runtime.lru import Lru
from textgen_runtime.protocol.gateway import Backend
from textgen_runtime.router.gateway.inquiry import NO_KEY, REFUSAL, SILENCE, Answer, Credentials, Verdict
from textgen_runtime.router.visit import UNKNOWN_KEY

FRESH_SECONDS = 2.0
PATIENCE_SECONDS = 2.0
_TIMEOUT_SECONDS = 10  # A late answer is kept for the next request.
_MOST_OPEN_INQUIRIES = 128  # to one service, however many keys are tried
_REMEMBERED_INQUIRIES = 20_000
_REMEMBERED_BYTES = 32 * 2**20
_ENTRY_BYTES = 512

Inquire = Callable[[Backend, Credentials], Awaitable[Answer]]


class _Subject(NamedTuple):
    service: str
    secret: str | None
    caller: Credentials

    @classmethod
    def of(cls, backend: Backend, caller: Credentials) -> "_Subject":
        return cls(backend.name, backend.keys, caller)


@dataclass(slots=True)
class _Inquiry:
    answer: asyncio.Future[Answer]
    stale_at: float = float("inf")


class Access:
    def __init__(self, inquire: Inquire) -> None:
        self._inquire = inquire
        self._latest: Lru[_Subject, _Inquiry] = Lru(_REMEMBERED_INQUIRIES)
        # Apart from the inquiries, so that a flood of wrong keys pushes no right one out.
        self._accepted: Lru[_Subject, Answer] = Lru(_REMEMBERED_BYTES)
        self._names: Lru[Credentials, str] = Lru(_REMEMBERED_INQUIRIES)
        self._numbers = itertools.count(1)
        self._open: Counter[str] = Counter()
        self._tasks: set[asyncio.Task[None]] = set()
        self._slow: set[str] = set()
        """The services that have let someone wait in vain. No one waits for them again until they have answered."""

    def has_accepted(self, backend: Backend, caller: Credentials) -> bool:
        """Whether the service's last word on this key was a yes, however long ago."""
        return self._accepted.get(_Subject.of(backend, caller)) is not None

    def name_of(self, caller: Credentials) -> str:
        """Names a key for the log and the memory budget. All that no service has accepted share one name."""
        return self._names.get(caller) or UNKNOWN_KEY

    async def answer(self, backend: Backend, caller: Credentials) -> Answer:
        """Returns what the service says now, or its last yes if it says nothing in time."""
        if backend.keys is None:
            # Its pods go on asking for keys until they are replaced, after `auth` was taken away.
            answer = await self._answer(backend, NO_KEY)
            if answer.verdict is not Verdict.REFUSED:
                return answer
        return await self._answer(backend, caller) if caller else REFUSAL

    def note_refusal(self, backend: Backend, caller: Credentials) -> None:
        """Takes a 401 to a request as the service's latest answer."""
        subject = _Subject.of(backend, caller)
        self._settle(subject, self._new_inquiry(subject), REFUSAL)

    async def _answer(self, backend: Backend, caller: Credentials) -> Answer:
        if backend.stopped:
            return SILENCE
        subject = _Subject.of(backend, caller)
        pending = self._inquiry(subject, backend, caller)
        if pending and not pending.done() and backend.name not in self._slow:
            await asyncio.wait([pending], timeout=PATIENCE_SECONDS)
            if not pending.done():
                self._slow.add(backend.name)
        answer = pending.result() if pending and pending.done() else SILENCE
        return (self._accepted.get(subject) or answer) if answer.verdict is Verdict.SILENT else answer

    def _inquiry(self, subject: _Subject, backend: Backend, caller: Credentials) -> asyncio.Future[Answer] | None:
        latest = self._latest.get(subject)
        if latest and asyncio.get_running_loop().time() < latest.stale_at:
            return latest.answer
        if self._open[backend.name] >= _MOST_OPEN_INQUIRIES:
            return None
        self._open[backend.name] += 1
        inquiry = self._new_inquiry(subject)
        self._tasks.add(task := asyncio.create_task(self._ask(subject, inquiry, backend, caller)))
        task.add_done_callback(self._tasks.discard)
        return inquiry.answer

    def _new_inquiry(self, subject: _Subject) -> _Inquiry:
        inquiry = _Inquiry(asyncio.get_running_loop().create_future())
        self._latest.add(subject, inquiry, 1)
        return inquiry

    async def _ask(self, subject: _Subject, inquiry: _Inquiry, backend: Backend, caller: Credentials) -> None:
        answer = SILENCE
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                answer = await self._inquire(backend, caller)
            self._slow.discard(backend.name)
        except TimeoutError:
            pass
        finally:
            self._open[backend.name] -= 1
            self._settle(subject, inquiry, answer)

    def _settle(self, subject: _Subject, inquiry: _Inquiry, answer: Answer) -> None:
        inquiry.answer.set_result(answer)
        inquiry.stale_at = asyncio.get_running_loop().time() + FRESH_SECONDS
        if answer.by_key and not self._names.get(subject.caller):
            self._names.add(subject.caller, f"caller-{next(self._numbers)}", 1)
        if answer.verdict is Verdict.ACCEPTED:
            self._accepted.add(subject, answer, _ENTRY_BYTES + sum(len(card.json) for card in answer.cards))
        elif answer.verdict is not Verdict.SILENT:
            self._accepted.discard(subject)
