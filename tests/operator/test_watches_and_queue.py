import asyncio
import contextlib
import subprocess
import sys
from dataclasses import replace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from textgen_operator.children import pod as pod_builder
from textgen_operator.kube.work_queue import Key, WorkQueue
from textgen_operator.observe import pod_poller
from textgen_operator.observe.pods import Container, Pod
from textgen_runtime.protocol.pod import ADMIN_PORT

KEY = Key("team", "smol")
POD = Pod(name="pod", uid="p1", ip="127.0.0.1", containers={"runtime": Container(running=True)})


@contextlib.asynccontextmanager
async def working(reconcile):
    queue = WorkQueue()
    workers = [asyncio.create_task(queue.work(reconcile)) for _ in range(3)]
    try:
        yield queue
    finally:
        for worker in workers:
            worker.cancel()


async def test_events_during_a_reconcile_cause_one_more_and_delay_no_other_service():
    begun, finish = asyncio.Queue(), asyncio.Event()

    async def reconcile(key):
        begun.put_nowait(key)
        await finish.wait()

    other, last = Key("team", "other"), Key("team", "last")
    async with working(reconcile) as queue:
        queue.add(KEY)
        assert await begun.get() == KEY
        for key in (KEY, KEY, other):
            queue.add(key)
        assert await begun.get() == other
        finish.set()
        assert await begun.get() == KEY
        queue.add(last)
        assert await begun.get() == last


async def test_a_burst_in_one_namespace_keeps_no_other_waiting():
    begun = asyncio.Queue()
    burst, other = [Key("busy", f"s{number}") for number in range(100)], Key("quiet", "smol")
    async with working(begun.put) as queue:
        for key in (*burst, other):
            queue.add(key)
        assert [await begun.get() for _ in range(101)] == [burst[0], other, *burst[1:]]


async def test_a_key_returns_after_an_error_and_when_it_asks_to():
    outcomes, done = [OSError("the API server is down"), 0.01, None], asyncio.Event()

    async def reconcile(_):
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        if not outcomes:
            done.set()
        return outcome

    async with working(reconcile) as queue:
        queue.add(KEY)
        await asyncio.wait_for(done.wait(), 30)


class AdminPort:
    def __init__(self):
        self.status, self.body, self.asked = 200, '{"state": "Ready", "fromANewerRelease": 1}', asyncio.Queue()

    async def answer(self, _):
        self.asked.put_nowait(None)
        return web.Response(status=self.status, text=self.body, headers={"Location": "/status"})

    async def polls(self, count):
        self.asked = asyncio.Queue()
        for _ in range(count):
            await self.asked.get()


@pytest.fixture
async def admin():
    port, app = AdminPort(), web.Application()
    app.router.add_get("/{path:.*}", port.answer)
    async with Server(app, host="127.0.0.1") as server:
        port.number = server.port
        yield port


@pytest.fixture
async def polling(admin, monkeypatch):
    monkeypatch.setattr(pod_poller, "_PERIOD_SECONDS", 0.01)
    monkeypatch.setattr(pod_poller, "_TIMEOUT_SECONDS", 30)
    changed = asyncio.Queue()
    async with aiohttp.ClientSession() as session:
        poller = pod_poller.PodPoller(session, changed.put_nowait, admin.number)
        yield poller, changed
        poller.close()


async def test_a_changed_state_is_an_event_and_a_changed_load_is_not(admin, polling):
    poller, changed = polling
    assert (await poller.answers(KEY, [POD]))["p1"].state == "Ready"
    admin.body = '{"state": "Ready", "inFlight": 7}'
    await admin.polls(3)
    assert changed.empty()

    admin.body = '{"state": "Draining"}'
    assert await changed.get() == KEY
    assert (await poller.answers(KEY, [POD]))["p1"].state == "Draining"


async def test_a_pod_that_turns_ready_between_two_polls_is_asked_at_once(admin, polling, monkeypatch):
    monkeypatch.setattr(pod_poller, "_PERIOD_SECONDS", 3600)
    poller, starting, ready = polling[0], replace(POD, ready=False), replace(POD, ready=True)
    admin.status = 503
    assert await poller.answers(KEY, [starting]) == {"p1": None}
    admin.status = 200
    for _ in range(2):
        assert (await poller.answers(KEY, [ready]))["p1"].state == "Ready"
    assert admin.asked.qsize() == 2


async def test_a_client_that_never_stops_sending_unknown_keys_causes_only_a_few_reconciles(admin, polling):
    poller, changed = polling
    await poller.answers(KEY, [POD])
    for count in range(1, 30):
        admin.body = f'{{"state": "Ready", "unknownKeys": {count}}}'
        await admin.polls(2)
    assert changed.qsize() == 5


@pytest.mark.parametrize(("status", "body"), [(200, "<html>"), (200, " " * 2**20), (302, ""), (500, "")], ids=range(4))
async def test_what_is_no_status_is_no_answer(admin, polling, status, body):
    admin.status, admin.body = status, body
    assert await polling[0].answers(KEY, [POD]) == {"p1": None}


async def test_the_engines_liveness_probe_fails_only_when_the_runtime_says_hung(admin, unused_tcp_port):
    async def exit_code(port):
        script = pod_builder._FAILS_ONLY_IF_HUNG.replace(str(ADMIN_PORT), str(port))
        return await asyncio.to_thread(subprocess.call, [sys.executable, "-ISc", script])

    assert await exit_code(admin.number) == 0
    assert await exit_code(unused_tcp_port) == 0
    admin.status = 503
    assert await exit_code(admin.number) == 1
