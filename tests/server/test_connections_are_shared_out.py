import asyncio
import contextlib
import errno
import gc
import itertools
import json
import socket
from unittest import mock

import httpx
import pytest

from tests.support import background
from tests.support.background import until
from tests.support.front import CHAT, HELLO, error_of, request_bytes
from tests.support.script import Gate, Say
from textgen_runtime.http import budget, connection, server
from textgen_runtime.http.client import Client
from textgen_runtime.http.errors import ApiError
from textgen_runtime.server import front as front_module
from textgen_runtime.server import process
from textgen_runtime.server.request import Request

BODY = json.dumps({"messages": HELLO}).encode()


def held(front):
    return front.metric("textgen_memory_held_bytes")


def test_kept_alive_clients_spread_over_new_replicas_with_no_failed_request(serve, monkeypatch):
    monkeypatch.setattr(front_module, "_REUSE_SECONDS", 0.2)
    fronts = [serve() for _ in range(3)]
    ports = itertools.repeat(fronts[0].port)
    connect = socket.create_connection

    def through_a_service(address, *arguments, **options):
        host, port = address  # The client that reads the metrics may reconnect too.
        return connect((host, next(ports) if port == fronts[0].port else port), *arguments, **options)

    def one_round():
        for number, client in enumerate(clients):
            reply = client.post(f"{fronts[0].url}{CHAT}", json={"messages": HELLO, "stream": number % 2 == 0})
            assert reply.status_code == 200
        return all(each.metric("textgen_requests_total") for each in fronts)

    clients = [httpx.Client(trust_env=False, verify=False) for _ in range(8)]
    with mock.patch.object(socket, "create_connection", through_a_service):
        assert not one_round()
        ports = itertools.cycle(each.port for each in fronts)
        until(one_round)
    for client in clients:
        client.close()


def test_an_old_connection_is_not_closed_over_pipelined_requests(serve, monkeypatch):
    monkeypatch.setattr(front_module, "_REUSE_SECONDS", 0)
    client = serve().connect()
    second = request_bytes(BODY)
    client.send(request_bytes(BODY) * 2 + second[:10])
    assert [client.reply().status_code for _ in range(2)] == [200, 200]
    assert client.send(second[10:]).reply().headers["connection"] == "close"


def test_at_the_limit_idle_connections_go_first_and_working_ones_stay(engine, front, monkeypatch):
    monkeypatch.setattr(server, "descriptors", lambda share: 3)
    gate = Gate()
    engine.default = lambda body: Say(gate, "Hi")
    idle = [front.connect() for _ in range(3)]
    working = []
    for each in idle:
        working.append(front.begin_chat())
        assert each.is_closed()
        until(lambda: gate.waiting == len(working))
    assert error_of(front.connect().reply()) == (429, "overloaded")
    gate.open()
    assert [client.reply().status_code for client in working] == [200] * 3


def test_a_silent_connection_goes_before_one_that_is_uploading(front, monkeypatch):
    monkeypatch.setattr(server, "descriptors", lambda share: 2)
    request = request_bytes(BODY)
    uploading = front.connect().send(request[:-1])
    until(lambda: held(front))
    silent, _ = front.connect(), front.connect()
    assert silent.is_closed()
    assert uploading.send(request[-1:]).reply().status_code == 200


def test_only_a_key_within_its_share_takes_memory_from_another():
    listening = server.Server(mock.Mock())
    listening.stalled[upload := mock.Mock()] = 0
    budget.Account(listening.budget, "alice").settle(listening.budget.capacity * 3 // 4)
    budget.Account(listening.budget, "bob").settle(listening.budget.capacity // 4)
    for key, from_any in (("alice", False), ("carol", True)):
        with pytest.raises(ApiError):
            budget.Account(listening.budget, key).take(1000)
        assert upload.give_way.call_args.kwargs == {"any_key": from_any}


def test_a_flood_of_refusals_looks_for_memory_once_and_a_smaller_request_looks_again(monkeypatch):
    monkeypatch.setattr(server, "_RECLAIM_PAUSE_SECONDS", 3600)
    listening = server.Server(mock.Mock())
    listening.stalled[upload := mock.Mock()] = 0
    budget.Account(listening.budget).settle(listening.budget.capacity)
    for size, looks in ((1000, 1), (1000, 1), (2000, 1), (10, 2)):
        with pytest.raises(ApiError):
            budget.Account(listening.budget).take(size)
        assert upload.give_way.call_count == looks


async def test_a_reply_that_announces_more_than_is_free_is_refused_before_it_is_read():
    async def begin_a_reply(reader, writer):
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 100000000\r\n\r\n{")
        await reader.read()
        writer.close()

    memory = budget.Budget()
    budget.Account(memory).settle(memory.capacity // 2)
    budget.current.set(budget.Account(memory))
    async with await asyncio.start_server(begin_a_reply, "127.0.0.1") as engine, asyncio.timeout(30):
        response = await Client(f"http://127.0.0.1:{engine.sockets[0].getsockname()[1]}").send(b"/")
        with response, pytest.raises(ApiError, match="too many large requests and replies"):
            await response.read_all()


async def test_a_lack_of_descriptors_is_not_blamed_on_the_engine(monkeypatch):
    lack = OSError(errno.EMFILE, "Too many open files")
    monkeypatch.setattr(asyncio.get_running_loop(), "create_connection", mock.AsyncMock(side_effect=lack))
    with pytest.raises(ApiError) as raised:
        await Client("http://127.0.0.1:1").send(b"/")
    assert raised.value.code == "overloaded"


@pytest.fixture
def tight(serve, monkeypatch):
    monkeypatch.setattr(budget, "_BASE_BYTES", 30_000_000)
    monkeypatch.setattr(budget, "_MOST_HEADROOM", 1_000_000)
    monkeypatch.setattr(server, "_RECLAIM_PAUSE_SECONDS", 0)
    return serve(live={"limits": {"maxBodyBytes": 1_000_000}})


def test_a_stalled_upload_gives_its_memory_to_one_that_moves(tight, monkeypatch):
    monkeypatch.setattr(connection, "_SLOW_UPLOAD", -1)
    large = request_bytes(BODY.ljust(1_000_000))
    stalled = []
    for _ in range(12):
        stalled.append(tight.connect().send(large[:-1]))
        until(lambda: held(tight) > 3_000_000 * len(stalled))
    assert tight.connect().send(large).reply().status_code == 200
    assert error_of(stalled[0].reply()) == (429, "overloaded")
    assert stalled[-1].send(large[-1:]).reply().status_code == 200


def test_an_unread_reply_counts_until_it_is_read_or_its_memory_is_needed(engine, tight, monkeypatch):
    monkeypatch.setattr(connection, "_SLOW_DOWNLOAD", 1000)
    engine.default = lambda body: Say("a" * 10_000_000)
    unread = []
    for count in (1, 2):
        unread.append(tight.begin_chat().head())
        until(lambda count=count: round(held(tight) / 10_000_000) == count)
    assert error_of(tight.chat()) == (429, "overloaded")
    monkeypatch.setattr(connection, "_SLOW_DOWNLOAD", -100)
    assert tight.chat().status_code == 200
    assert len(unread[1].read()) > 10_000_000
    until(lambda: held(tight) == 0)


def test_every_way_out_of_a_request_frees_its_memory(engine, front):
    engine.script(Say(gate := Gate()))
    clients = [
        front.connect().send(request_bytes(BODY) * 3),
        front.connect().send(request_bytes(BODY)[:-1]),
        front.connect().send(request_bytes(BODY)[:40]),
    ]
    until(lambda: gate.waiting)
    for fields in ({"n": 3}, {"stream": True}, {"regex": "("}, {"regex": "a", "logprobs": True}):
        front.chat(**fields)
    assert front.connect().send(request_bytes(BODY, "content-encoding: gzip")).reply().status_code == 400
    assert held(front) > 0
    for client in clients:
        client.close()
    until(lambda: held(front) == 0)


@pytest.mark.parametrize("n", [1, 3])
def test_large_requests_that_were_given_up_do_not_pile_up_as_garbage(engine, front, monkeypatch, n):
    def kept():
        return sum(type(each) is Request and each.settings.seed == 7 for each in gc.get_objects())

    monkeypatch.setattr(process, "_MOST_GARBAGE", 1_000_000)
    gate = Gate()
    engine.default = lambda body: Say(gate)
    gc.collect()
    gc.disable()
    try:
        for _ in range(10):
            with front.begin_chat(messages=[{"role": "user", "content": "a" * 100_000}], n=n, seed=7):
                until(lambda: gate.waiting == n)
            until(lambda: gate.waiting == 0)
        assert kept() < 5
    finally:
        gc.enable()


def test_large_requests_that_leave_no_garbage_cost_no_collection(front, monkeypatch):
    monkeypatch.setattr(process, "_MOST_GARBAGE", 1)
    monkeypatch.setattr(process.gc, "collect", collect := mock.Mock())
    for _ in range(3):
        assert front.chat(messages=[{"role": "user", "content": "a" * 100_000}], model="other").status_code == 404
    assert front.chat().status_code == 200
    collect.assert_not_called()


@pytest.mark.parametrize("host", [None, "::"])
def test_every_interface_means_both_families_on_one_port(host):
    listening = server.Server(mock.Mock())
    port = background.run(listening.listen(host, 0))
    try:
        for address in ("127.0.0.1", *["::1"] * has_ipv6_loopback()):
            socket.create_connection((address, port)).close()
    finally:
        background.loop().call_soon_threadsafe(listening.close)


@pytest.mark.parametrize("host", [None, "127.0.0.1"])
def test_a_burst_of_connections_does_not_take_a_turn_of_the_loop_each(host):
    async def turns_for(count):
        listening = server.Server(mock.Mock())
        port = await listening.listen(host, 0)
        listening.accept = accept = mock.Mock(wraps=listening.accept)
        with contextlib.ExitStack() as stack:
            stack.callback(listening.close)
            for _ in range(count):
                stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            turns = 0
            while accept.call_count < count:
                await asyncio.sleep(0)
                turns += 1
            return turns

    assert background.run(turns_for(100)) < 25


def test_silent_clients_that_connect_as_a_drain_begins_do_not_hold_it_up(monkeypatch):
    monkeypatch.setattr(connection, "_CLOSING", 0)

    async def drains():
        listening = server.Server(mock.Mock())
        port = await listening.listen("127.0.0.1", 0)
        with contextlib.ExitStack() as stack:
            stack.callback(listening.close)
            for _ in range(100):
                stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            for _ in range(3):  # Some are then open, and the next are accepted but not yet open.
                await asyncio.sleep(0)
            return await listening.drain_within(20)

    assert background.run(drains())


def has_ipv6_loopback():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def test_clients_that_all_leave_at_once_free_the_engine_and_their_memory(front, engine):
    gate = Gate()
    engine.default = lambda body: Say(gate, "Late")
    clients = [front.begin_chat() for _ in range(100)]
    until(lambda: engine.active == 100)

    async def leave():  # on the front's own loop, so that it hears of them all in one turn
        for client in clients:
            client.close()

    background.run(leave())
    until(lambda: engine.abandoned == 100 and not held(front))
