"""The ranks' own programs, with no cluster and no operator."""

import json
import signal
import socket
import time

import pytest

from testbed.lora import write_adapter
from tests.support.background import until
from tests.support.group import Group
from tests.support.lora import pin
from tests.support.script import Gate, Say
from tests.support.scripted_engine import ScriptedEngine
from textgen_runtime.protocol.adapters import Delivery
from textgen_runtime.protocol.group import EXIT_WITH_GROUP
from textgen_runtime.protocol.weights import Failure, Reason
from textgen_runtime.ranks.member import interface_with
from textgen_runtime.weights.adapter_fetcher import post
from textgen_runtime.weights.usage import is_held

STARTS = 120
ASKING = {"model": "chat", "messages": [{"role": "user", "content": "Hi"}], "stream": True}


@pytest.fixture
def engine():
    with ScriptedEngine() as engine:
        yield engine


@pytest.fixture
def group(tmp_path, engine):
    with Group(tmp_path, engine) as group:
        yield group


@pytest.fixture
def half_answered(group, engine):
    """The events that remain of a stream that has begun, and what lets it go on."""
    group.start()
    held = Gate()
    engine.script(Say("Once", held, " more"))
    with group.http.stream("POST", "/v1/chat/completions", json=ASKING) as reply:
        events = (line.removeprefix("data: ") for line in reply.iter_lines() if line.startswith("data: "))
        next(event for event in events if "Once" in event)
        yield events, held


def error_in(events):
    return next(json.loads(event)["error"]["message"] for event in events if '"error"' in event)


def test_no_engine_starts_until_every_rank_is_there(group):
    leader, follower = group.pods
    leader.start_runtime()
    leader.start_gate(VLLM_HOST_IP="")
    follower.start_runtime()
    until(lambda: group.status.get("missing") == [1] and follower.ask("/healthz").is_success, STARTS)
    assert not leader.engine
    assert not leader.ask("/engine/started").is_success
    assert not follower.is_ready

    follower.start_gate(NCCL_SOCKET_IFNAME="net1")
    group.start()
    meeting = ["--master-addr=127.0.0.1", "--master-port=29501"]
    assert leader.engine["argv"] == ["--node-rank=0", *meeting]
    assert follower.engine["argv"] == ["--node-rank=1", *meeting, "--headless"]
    assert [pod.engine["env"]["VLLM_HOST_IP"] for pod in group.pods] == ["127.0.0.1"] * 2
    assert [pod.engine["env"]["NCCL_SOCKET_IFNAME"] for pod in group.pods] == ["lo", "net1"]
    assert group.status == {"missing": [], "loss": None}


def test_a_dead_follower_ends_the_requests_and_the_group_comes_back(group, half_answered):
    leader, follower = group.pods
    follower.kill_engine()
    assert error_in(half_answered[0]) == "rank 1 of this replica was lost: its engine ended with code 137"
    assert (leader.gate.wait(30), follower.gate.wait(30)) == (EXIT_WITH_GROUP, 137)
    until(lambda: not follower.is_ready)

    group.start()
    assert group.http.post("/v1/chat/completions", json=ASKING | {"stream": False}).is_success
    assert group.status["loss"]["rank"] == 1


def test_a_follower_that_is_stopped_alone_outlives_the_drain(group, half_answered):
    leader, follower = group.pods
    events, held = half_answered
    follower.runtime.terminate()
    until(lambda: follower.ask("/status").json()["state"] == "Draining")
    assert not leader.is_ready
    assert follower.gate.poll() is None

    held.open()
    assert list(events)[-1] == "[DONE]"
    assert (follower.runtime.wait(30), leader.gate.wait(30)) == (0, EXIT_WITH_GROUP)
    follower.gate.wait(30)
    assert group.start().status["loss"]["cause"] == "its pod was stopped"


@pytest.mark.matrix
def test_an_adapter_is_loaded_only_once_every_rank_has_it(group, engine):
    def deliver(pod):
        post(pod.board, sql.id, Delivery(folder=str(write_adapter(pod.board / sql.id, hidden=8, scripted={}))))

    def state_is(state):
        reports = until(
            lambda: [each for each in leader.ask("/status").json()["adapterReports"] if each["state"] == state]
        )
        return reports[0]

    sql, (leader, follower) = pin("sql"), group.start().pods
    deliver(leader)
    (group.folder / "live-config.json").write_text(json.dumps({"adapters": [sql.model_dump(mode="json")]}))
    state_is("Fetching")
    post(follower.board, sql.id, Delivery(failure=Failure.of(Reason.VOLUME_FULL, "no room")))
    assert state_is("Failed")["failure"]["message"] == "on rank 1: no room"
    assert not engine.adapters

    deliver(follower)
    state_is("Ready")
    assert is_held(Delivery.path(follower.board, sql.id))
    (group.folder / "live-config.json").write_text("{}")
    until(lambda: not is_held(Delivery.path(follower.board, sql.id)))


@pytest.mark.matrix
def test_a_group_that_is_stopped_whole_finishes_its_requests(group, half_answered):
    events, held = half_answered
    for pod in group.pods:
        pod.runtime.terminate()
    until(lambda: group.pods[1].ask("/status").json()["state"] == "Draining")
    assert [pod.gate.poll() for pod in group.pods] == [None, None]
    held.open()
    assert list(events)[-1] == "[DONE]"
    assert [pod.runtime.wait(30) for pod in group.pods] == [0, 0]


@pytest.mark.matrix
def test_a_follower_that_falls_silent_is_given_up_within_ten_seconds(group, half_answered):
    group.pods[1].runtime.send_signal(signal.SIGSTOP)
    began = time.monotonic()
    assert "silent" in error_in(half_answered[0])
    assert time.monotonic() - began < 10


@pytest.mark.matrix
@pytest.mark.parametrize("victim", [0, 1, 2])
def test_the_death_of_any_runtime_stops_every_engine(tmp_path, engine, victim):
    with Group(tmp_path, engine, nodes=3) as group:
        group.start().pods[victim].runtime.kill()
        assert [pod.gate.wait(30) for pod in group.pods] == [EXIT_WITH_GROUP] * 3
        group.start()


@pytest.mark.matrix
def test_a_rank_whose_leader_never_came_stops_at_once(group):
    follower = group.pods[1]
    follower.start_runtime()
    follower.start_gate()
    until(lambda: follower.ask("/engine/released").is_success, STARTS)
    for process in (follower.runtime, follower.gate):
        process.terminate()
        assert process.wait(10) == 0
    assert not follower.engine


@pytest.mark.matrix
def test_a_rank_of_another_group_is_not_let_in(group):
    leader = group.pods[0]
    leader.start_runtime()
    leader.start_gate()
    until(lambda: group.status.get("missing") == [1], STARTS)
    for hello in (b'{"leader": "other-0.other", "rank": 1}\n', b'{"leader": "127.0.0.1", "rank": 2}\n', b"GET /\n"):
        with socket.create_connection((group.address, group.group_port), timeout=30) as stale:
            stale.sendall(hello)
            assert stale.recv(1) == b""
    assert group.status["missing"] == [1]
    assert not leader.engine


@pytest.mark.matrix
@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="this machine has no IPv6")
def test_ranks_meet_over_ipv6(tmp_path, engine):
    with Group(tmp_path, engine, address="::1") as group:
        started = group.start().pods[1].engine
    assert "--master-addr=::1" in started["argv"]
    assert (started["env"]["VLLM_HOST_IP"], started["env"]["GLOO_SOCKET_IFNAME"]) == ("::1", "lo")


def test_the_interface_is_the_one_with_the_pods_address():
    assert interface_with("127.0.0.1") == "lo"
