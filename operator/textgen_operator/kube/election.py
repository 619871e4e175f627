"""Electing the one operator that may write, by a Lease.

A leader's term ends `term` seconds after it sent its last renewal. Another takes over only once it has seen the Lease
stand still for `lease` seconds, which is longer. Each measures on its own monotonic clock, so no two clocks need agree.
The client's own election is not used: it leads on while a renewal hangs, and never hands the Lease over.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple, NoReturn

from textgen_operator.kube import names
from textgen_operator.kube.api import FAILURES, Api, ApiError
from textgen_operator.kube.objects import Kind, Manifest

_log = logging.getLogger(__name__)

_CONFLICT = 409


class Timing(NamedTuple):
    """In seconds. A dead leader is replaced after at most `lease` and twice `retry`."""

    lease: int = 12
    term: float = 9
    retry: float = 2


class Election:
    def __init__(self, api: Api, identity: str, timing: Timing | None = None) -> None:
        self._api, self._identity, self._timing = api, identity, timing or Timing()
        self._seen: Manifest = {}
        self._seen_at = self._term_ends = -math.inf

    def leads(self) -> bool:
        """Reads the clock, so it is right even in the first moment after the process was frozen."""
        return time.monotonic() < self._term_ends

    async def run(self, lead: Callable[[], Coroutine[None, None, None]]) -> NoReturn:
        """Runs `lead` for each spell as the leader, and cancels it at the end. When cancelled, it hands over."""
        try:
            while True:
                await self._campaign()
                _log.info("%s leads", self._identity)
                async with asyncio.TaskGroup() as group:
                    leading = group.create_task(lead())
                    await self._hold()
                    leading.cancel()
                _log.warning("%s has lost the Lease, and writes nothing until it has it again", self._identity)
        finally:
            await self._hand_over()

    async def _campaign(self) -> None:
        while True:
            await self._try(within=self._timing.term)
            if self.leads():
                return
            await asyncio.sleep(self._timing.retry)

    async def _hold(self) -> None:
        while (left := self._term_ends - time.monotonic()) > 0:
            await asyncio.sleep(min(self._timing.retry, left))
            if self.leads():
                await self._try(within=self._term_ends - time.monotonic())

    async def _try(self, *, within: float) -> None:
        try:
            async with asyncio.timeout(within):
                await self._take_or_renew()
        except FAILURES as error:
            if not (isinstance(error, ApiError) and error.status == _CONFLICT):  # Else another was quicker.
                _log.warning("cannot use the Lease %s: %r", names.LEASE, error)

    async def _take_or_renew(self) -> None:
        lease = await self._api.get(Kind.LEASE, names.LEASE)
        # A deleted Lease is a change like any other: its holder leads on until it notices.
        spec: Manifest = lease.get("spec", {}) if lease else self._seen | {"renewTime": None}
        if spec != self._seen:
            self._seen, self._seen_at = spec, time.monotonic()
        holder = spec.get("holderIdentity")
        if holder != self._identity:
            self._term_ends = -math.inf
            if holder and time.monotonic() - self._seen_at < spec.get("leaseDurationSeconds", self._timing.lease):
                return
        sent_at, claim = time.monotonic(), self._claim(spec)
        if lease:
            await self._api.replace(lease | {"spec": claim})
        else:
            await self._api.create(Kind.LEASE.header | {"metadata": {"name": names.LEASE}, "spec": claim})
        self._seen, self._term_ends = claim, sent_at + self._timing.term

    def _claim(self, before: Manifest) -> Manifest:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        claim = {"holderIdentity": self._identity, "leaseDurationSeconds": self._timing.lease, "renewTime": now}
        if before.get("holderIdentity") != self._identity:
            claim |= {"acquireTime": now, "leaseTransitions": before.get("leaseTransitions", -1) + 1}
        return before | claim

    async def _hand_over(self) -> None:
        self._term_ends = -math.inf
        with suppress(*FAILURES):  # The Lease then runs out.
            async with asyncio.timeout(self._timing.retry):
                try:
                    await self._release()
                except ApiError as error:
                    if error.status == _CONFLICT:  # A renewal that was under way landed between the read and the write.
                        await self._release()

    async def _release(self) -> None:
        lease = await self._api.get(Kind.LEASE, names.LEASE)
        if lease and lease["spec"].get("holderIdentity") == self._identity:
            await self._api.replace(lease | {"spec": lease["spec"] | {"holderIdentity": None}})
