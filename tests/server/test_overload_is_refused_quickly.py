import random
import select
from unittest import mock

import pytest

from tests.support.background import until
from tests.support.front import error_of
from tests.support.script import Cut, Fail, Forever, Gate, Pause, Say
from textgen_runtime.constraints.pool import JobStarved, Pool


def limits(**fields):
    return {"limits": fields}


def answered(connections):
    readable, _, _ = select.select([each.socket for each in connections], [], [], 0)
    return [each for each in connections if each.socket in readable]


def crowd(engine, front):
    """40 requests at once, to a front with 4 places and a queue of 4."""
    engine.default = lambda body: Say(gate, "Hi")
    gate = Gate()
    clients = [front.begin_chat(stream=number % 2 == 0) for number in range(40)]
    until(lambda: len(answered(clients)) == 32 and gate.waiting == 4)  # refused while no place has come free
    front.until_status(inFlight=4, queued=4)
    gate.open()
    return [client.reply() for client in clients]


def test_forty_requests_give_eight_answers_and_thirty_two_refusals(engine, serve):
    replies = crowd(engine, serve(live=limits(maxConcurrency=4, maxQueue=4)))
    assert sorted(reply.status_code for reply in replies) == [200] * 8 + [429] * 32
    refusals = {(error_of(reply), reply.headers["retry-after"]) for reply in replies if reply.is_error}
    assert refusals == {((429, "overloaded"), "1")}
    assert engine.peak == 4


def test_the_queue_is_first_come_first_served(engine, serve):
    front = serve(live=limits(maxConcurrency=1))
    engine.script(Say(gate := Gate(), "Hi"))
    clients = []
    for number in range(6):
        clients.append(front.begin_chat(seed=number))
        front.until_status(inFlight=1, queued=number)
    gate.open()
    assert [client.reply().status_code for client in clients] == [200] * 6
    assert [body["seed"] for body in engine.requests] == list(range(6))


def test_a_request_that_waits_too_long_is_refused(engine, serve):
    front = serve(live=limits(maxConcurrency=1, queueTimeoutSeconds=1))
    engine.script(Say(Gate()))
    front.begin_chat()
    front.until_status(inFlight=1)
    refused = front.chat(stream=True)
    assert error_of(refused) == (429, "overloaded")
    assert "within 1 seconds" in refused.text
    assert front.status()["queued"] == 0


def test_a_constraint_that_found_no_processor_time_is_to_be_sent_again(engine, front):
    with mock.patch.object(Pool, "run", side_effect=JobStarved("got no processor time")):
        refused = front.chat(regex="busy|idle")
    assert (error_of(refused), refused.headers["retry-after"]) == ((429, "overloaded"), "1")
    assert not engine.requests
    assert front.chat(regex="busy|idle").status_code == 200


@pytest.mark.parametrize("fields", [{}, {"n": 2}], ids=str)
def test_a_check_that_found_no_processor_time_is_no_violation(engine, front, fields):
    assert front.chat(regex="busy|idle").status_code == 200  # so that the constraint is prepared
    engine.requests.clear()
    with mock.patch.object(Pool, "run", side_effect=JobStarved("got no processor time")):
        refused = front.chat(regex="busy|idle", **fields)
    assert (error_of(refused), refused.headers["retry-after"]) == ((429, "overloaded"), "1")
    assert "checking the answer" in refused.text
    assert 1 <= len(engine.requests) <= fields.get("n", 1)


@pytest.mark.parametrize("fields", [{}, {"stream": True}, {"n": 3}, {"stream": True, "n": 3}], ids=str)
@pytest.mark.parametrize("said", [(), ("Hel",)], ids=["before the first token", "after it"])
def test_a_client_that_leaves_stops_the_engine(engine, front, fields, said):
    gate, choices = Gate(), fields.get("n", 1)
    engine.default = lambda body: Say(*said, gate)
    client = front.begin_chat(**fields)
    until(lambda: gate.waiting == choices)
    client.close()
    until(lambda: engine.abandoned == choices)
    front.until_status(inFlight=0)
    assert front.metric("textgen_requests_total", code="disconnected") == 1


def test_a_client_that_leaves_the_queue_never_reaches_the_engine(engine, serve):
    front = serve(live=limits(maxConcurrency=1, maxQueue=1))
    engine.script(Say(gate := Gate(), "Hi"))
    first = front.begin_chat(seed=1)
    front.until_status(inFlight=1)
    second = front.begin_chat(seed=2)
    front.until_status(queued=1)
    second.close()
    front.until_status(queued=0)
    third = front.begin_chat(seed=3)
    gate.open()
    assert first.reply().status_code == third.reply().status_code == 200
    assert [body["seed"] for body in engine.requests] == [1, 3]


def test_no_place_leaks_in_a_storm(engine, serve):
    front = serve(live=limits(maxConcurrency=4, maxQueue=4, queueTimeoutSeconds=1, requestTimeoutSeconds=1))
    fates = [
        Say("yes"),
        Say("never valid"),
        Say(Pause(0.003), "yes"),
        Say(Fail()),
        Say("y", Fail(400)),
        Say("y", Cut()),
        Say("y", finish="abort"),
        Say(Gate()),
        Say(Forever(("y", Pause(0.002)))),
    ]
    engine.default = lambda body: fates[body["max_tokens"] - 1]
    chance = random.Random(4)
    clients = []
    for _ in range(300):
        fields = {"stream": chance.random() < 0.5, "n": chance.choice([1, 1, 2]), "regex": chance.choice([None, "yes"])}
        clients.append(front.begin_chat(max_tokens=chance.randrange(len(fates)) + 1, **fields))
        if chance.random() < 0.3:
            front.status()  # lets the front catch up, so that clients leave at every stage
        if len(clients) > 10:
            clients.pop(chance.randrange(len(clients))).close()
    clients += [front.begin_chat(max_tokens=8)]
    for client in clients:
        client.reply()
    front.until_status(inFlight=0, queued=0)
    assert front.chat(max_tokens=8).status_code == 504
    until(lambda: engine.active == 0)

    codes = {each.labels["code"] for each in front.samples() if each.name == "textgen_requests_total"}
    assert codes >= {"ok", "disconnected", "engine_error", "timeout"}
    assert "internal_error" not in codes
    assert front.metric("textgen_requests_total") == 302
    front.reconfigure(limits(maxConcurrency=4, maxQueue=4))
    assert sum(reply.is_success for reply in crowd(engine, front)) == 8
