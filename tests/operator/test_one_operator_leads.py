"""Real elections through the real client, at a quicker pace, against a stand-in for the API server's Leases."""

import asyncio
import contextlib
import socket
import time

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from kubernetes.aio.client import ApiClient, Configuration

from textgen_operator import endpoints
from textgen_operator.kube.api import Api, NotLeadingError
from textgen_operator.kube.election import Election, Timing
from textgen_operator.kube.objects import Kind

TIMING = Timing(lease=3, term=2.5, retry=0.1)


class Leases:
    def __init__(self):
        self.lease, self.cut_off, self.events = None, set(), 0
        self.leaders, self.most_leaders = set(), 0
        self.late_renewals = 0

    async def answer(self, request):
        if request.headers["User-Agent"] in self.cut_off:
            await asyncio.Event().wait()
        if request.path.endswith("/events"):
            self.events += 1
            return web.json_response({})
        if request.method != "GET":
            sent = await request.json()
            if self.late_renewals and sent["spec"]["holderIdentity"] is None:
                self.late_renewals -= 1
                self.lease["metadata"]["resourceVersion"] = "renewed"
            version = self.lease["metadata"]["resourceVersion"] if self.lease else None
            if sent["metadata"].get("resourceVersion") != version:
                return web.json_response({"message": "changed meanwhile"}, status=409 if self.lease else 404)
            sent["metadata"]["resourceVersion"] = str(time.monotonic_ns())
            self.lease = sent
        return web.json_response(self.lease or {}, status=200 if self.lease else 404)

    async def led_by(self, *names):
        async with asyncio.timeout(30):
            while self.leaders != set(names):  # noqa: ASYNC110
                await asyncio.sleep(0.01)


@pytest.fixture
async def leases():
    stand_in, app = Leases(), web.Application()
    app.router.add_route("*", "/{path:.*}", stand_in.answer)
    async with Server(app, host="127.0.0.1") as server:
        stand_in.url = str(server.make_url("")).rstrip("/")
        yield stand_in
    assert stand_in.most_leaders == 1


@contextlib.asynccontextmanager
async def operator(leases, name, timing=TIMING):
    """Gives the API as its reconciles have it."""

    async def lead():
        leases.leaders.add(name)
        leases.most_leaders = max(leases.most_leaders, len(leases.leaders))
        try:
            await asyncio.Event().wait()
        finally:
            leases.leaders.remove(name)

    async with ApiClient(Configuration(host=leases.url)) as client:
        client.user_agent = name
        election = Election(Api(client, "textgen"), name, timing)
        running = asyncio.create_task(election.run(lead))
        try:
            yield Api(client, "team", may_write=election.leads)
        finally:
            running.cancel()
            await asyncio.wait([running])


def test_the_real_pace_replaces_a_dead_leader_within_20_seconds_and_after_its_term():
    timing = Timing()
    assert timing.term < timing.lease < 20 - 2 * timing.retry


async def test_a_leader_whose_renewals_hang_stops_before_the_other_begins_and_later_leads_again(leases):
    async with operator(leases, "a") as first:
        await leases.led_by("a")
        async with operator(leases, "b") as second:
            with pytest.raises(NotLeadingError):
                await second.create(Kind.EVENT.header)
            leases.cut_off = {"a"}
            await leases.led_by("b")
            leases.cut_off = set()
            with pytest.raises(NotLeadingError):
                await first.create(Kind.EVENT.header)
            await second.create(Kind.EVENT.header)
        await leases.led_by("a")
    assert (leases.events, leases.lease["spec"]["leaseTransitions"]) == (1, 2)


async def test_a_leader_that_was_frozen_cannot_write_even_before_it_notices(leases):
    async with operator(leases, "a") as api:
        await leases.led_by("a")
        time.sleep(TIMING.term)  # noqa: ASYNC251
        with pytest.raises(NotLeadingError):
            await api.create(Kind.EVENT.header)


async def test_one_that_stops_hands_over_and_one_that_restarts_does_not_wait_for_itself(leases):
    slow = TIMING._replace(lease=3600, term=60)
    async with contextlib.AsyncExitStack() as later:
        # `retry` also bounds the handing over.
        async with operator(leases, "a", slow._replace(retry=60)):
            await leases.led_by("a")
            await later.enter_async_context(operator(leases, "b", slow))
        await leases.led_by("b")
        leases.cut_off = {"b"}
    leases.cut_off = set()
    assert leases.lease["spec"]["holderIdentity"] == "b"
    async with operator(leases, "b", slow):
        await leases.led_by("b")


async def test_one_that_stops_in_mid_renewal_still_hands_over(leases):
    async with operator(leases, "a", Timing(lease=3600, term=60, retry=60)):
        await leases.led_by("a")
        leases.late_renewals = 1
    assert (leases.late_renewals, leases.lease["spec"]["holderIdentity"]) == (0, None)


async def test_a_lease_that_is_given_to_another_ends_the_term_at_once_and_a_deleted_one_makes_no_second_leader(leases):
    slow = TIMING._replace(lease=3600, term=60)
    async with operator(leases, "a", slow):
        await leases.led_by("a")
        async with operator(leases, "b", slow):
            leases.lease["spec"]["holderIdentity"] = "b"
            leases.lease["metadata"]["resourceVersion"] = "edited"
            leases.most_leaders = -1  # An edit by hand may overlap for one retry.
            await leases.led_by("b")
            leases.most_leaders, leases.lease = 1, None
            async with asyncio.timeout(30):
                while not leases.lease:  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
            assert leases.lease["spec"]["holderIdentity"] == "b"


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]"])
async def test_the_probes_and_the_metrics_answer_in_each_ip_family(host, unused_tcp_port_factory):
    if ":" in host and not socket.has_dualstack_ipv6():
        pytest.skip("this machine has no IPv6")
    health, metrics = unused_tcp_port_factory(), unused_tcp_port_factory()
    async with endpoints.serving(health_port=str(health), metrics_port=str(metrics)), aiohttp.ClientSession() as http:
        assert (await http.get(f"http://{host}:{health}/healthz")).status == 200
        assert "textgen_operator_api_requests" in await (await http.get(f"http://{host}:{metrics}/metrics")).text()
