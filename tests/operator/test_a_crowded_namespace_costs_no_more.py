"""Real watches and reads through the real client, against a stand-in for the API server's Jobs."""

import asyncio
import contextlib
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from kubernetes.aio.client import ApiClient, Configuration

from textgen_operator.kube import watch as watching
from textgen_operator.kube.api import Api, Selection
from textgen_operator.kube.lister import Lister
from textgen_operator.kube.names import SERVICE_LABEL
from textgen_operator.kube.objects import Kind, Ref, name_of
from textgen_operator.kube.work_queue import Key

KEY = Key("team", "s0")
CROWD = 250


def job(name, service="s0", version="1"):
    labels = {SERVICE_LABEL: service}
    return {"metadata": {"name": name, "namespace": "team", "labels": labels, "resourceVersion": version}}


def failure(code):
    return {"type": "ERROR", "object": {"code": code, "message": "it cannot go on"}}


class Jobs:
    """Each watch gets the next entry of `replies`: a status, or the events after which it ends."""

    def __init__(self, count):
        self.jobs = {f"j{number}": job(f"j{number}", f"s{number}") for number in range(count)}
        self.replies, self.watched_from, self.heard = asyncio.Queue(), asyncio.Queue(), []
        self.gone_through = 0

    async def answer(self, request):
        query = request.query
        if "watch" in query:
            self.watched_from.put_nowait(query["resourceVersion"])
            if isinstance(reply := await self.replies.get(), int):
                return web.Response(status=reply)
            return web.Response(text="".join(json.dumps(event) + "\n" for event in reply))
        name, service = (query.get(key, "").partition("=")[2] for key in ("fieldSelector", "labelSelector"))
        jobs = [each for each in self.jobs.values() if name in ("", name_of(each))]
        self.gone_through += len(jobs)
        jobs = [each for each in jobs if service in ("", each["metadata"]["labels"][SERVICE_LABEL])]
        start = int(query.get("continue", 0))
        end = start + int(query.get("limit", len(jobs)))
        metadata = {"resourceVersion": "listed", "continue": str(end) if end < len(jobs) else ""}
        return web.json_response({"metadata": metadata, "items": jobs[start:end]})

    def hear(self, manifest, gone):
        self.heard.append((name_of(manifest), gone))
        if name_of(manifest) == "odd":
            raise KeyError("status")

    async def tell(self, reply):
        """Returns the version from which the next watch goes on."""
        self.replies.put_nowait(reply)
        return await self.watched_from.get()

    async def read(self):
        """Returns the names of the service's Jobs, and how many the server went through to find them."""
        self.gone_through = 0
        found = await self.lister.children(self.api, KEY, Kind.JOB)
        return sorted(map(name_of, found)), self.gone_through


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(watching, "_PAUSES_SECONDS", (0,))


@contextlib.asynccontextmanager
async def watched(count):
    jobs, app = Jobs(count), web.Application()
    app.router.add_get("/{path:.*}", jobs.answer)
    async with (
        asyncio.timeout(60),
        Server(app, host="127.0.0.1") as server,
        ApiClient(Configuration(host=str(server.make_url("")).rstrip("/"))) as client,
    ):
        watch = watching.Watch(Api(client, None), Selection(Kind.JOB, SERVICE_LABEL), jobs.hear)
        jobs.api, jobs.lister = Api(client, "team"), Lister([watch])
        running = asyncio.create_task(watch.run())
        try:
            assert await jobs.watched_from.get() == "listed"
            yield jobs
        finally:
            running.cancel()
            jobs.replies.put_nowait([])
            await asyncio.wait([running])


async def test_a_watch_tells_of_every_page_and_every_change_and_goes_on_where_it_ended():
    async with watched(CROWD) as jobs:
        assert jobs.heard == [(name, False) for name in jobs.jobs]
        jobs.heard.clear()
        events = [
            {"type": "ADDED", "object": job("odd", version="2")},
            {"type": "DELETED", "object": job("j0", version="3")},
            {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "9"}}},
        ]
        assert await jobs.tell(events) == "9"
        assert jobs.heard == [("odd", False), ("j0", True)]


@pytest.mark.parametrize(("reply", "lists"), [([failure(410)], 2), (404, 2), (429, 1)], ids=["old", "no CRD", "busy"])
async def test_a_watch_that_fails_lists_again_unless_the_server_is_busy(reply, lists):
    async with watched(1) as jobs:
        await jobs.tell(reply)
        assert jobs.heard == [("j0", False)] * lists


async def test_a_services_children_are_read_without_going_through_the_others():
    async with watched(CROWD) as jobs:
        assert await jobs.read() == (["j0"], 1)
        jobs.jobs["new"] = job("new")
        await jobs.tell([{"type": "ADDED", "object": job("new")}])
        assert await jobs.read() == (["j0", "new"], 2)


async def test_a_read_has_our_own_writes_before_the_watch_has_told_of_them():
    async with watched(CROWD) as jobs:
        await jobs.read()
        jobs.lister.expect(KEY, [Ref(Kind.JOB, "ours")])
        jobs.jobs["ours"] = job("ours")
        del jobs.jobs["j0"]
        assert [await jobs.read(), await jobs.read()] == [(["ours"], 1)] * 2


@pytest.mark.parametrize("count", [3, CROWD], ids=["in a small namespace", "while the watch is broken"])
async def test_a_list_by_label_finds_what_no_watch_has_told_of(count):
    async with watched(count) as jobs:
        if count == CROWD:
            await jobs.tell(429)
        jobs.jobs["untold"] = job("untold")
        assert await jobs.read() == (["j0", "untold"], count + 1)
