import asyncio
import base64
import random
import time
from types import SimpleNamespace

import pytest

from tests.support.background import until
from tests.support.front import HELLO, error_of, request_bytes
from tests.support.images import data_url, image_part, square
from tests.support.script import Gate, Say
from tests.support.secret import Secret
from textgen_runtime.fairness import FairQueue, QueueFull
from textgen_runtime.http import budget
from textgen_runtime.http.pacing import Starts
from textgen_runtime.server import admission

ALICE, BOB = {"x-api-key": "a"}, {"x-api-key": "b"}


@pytest.fixture
def limited(serve, tmp_path):
    (secret := Secret(tmp_path / "keys")).write(alice="a", bob="b")
    return lambda **limits: serve(keys=secret.folder, live={"limits": limits})


def begin(front, key, **fields):
    return front.connect().send(request_bytes({"messages": HELLO, **fields}, f"x-api-key: {key}"))


@pytest.mark.parametrize(("places", "queue"), [(1, 1), (1, 8), (4, 8)])
def test_with_one_key_flooding_another_waits_for_one_place(engine, limited, places, queue):
    front, first = limited(maxConcurrency=places, maxQueue=queue), Gate()
    engine.script(Say(first, "Hi"))
    engine.default = lambda body: Say("Hi") if body.get("seed") == 7 else Say(Gate())
    for _ in range(places + queue):
        begin(front, "a")
    front.until_status(inFlight=places, queued=queue)
    assert error_of(front.chat(ALICE)) == (429, "overloaded")

    other = begin(front, "b", seed=7)
    until(lambda: front.metric("textgen_key_requests_total", key="alice", code="overloaded") == 2)
    assert error_of(front.chat(ALICE)) == (429, "overloaded")  # and does not displace the other in turn
    first.open()
    assert other.reply().status_code == 200
    assert engine.requests[places]["seed"] == 7


def test_a_key_at_its_concurrency_waits_and_leaves_the_other_places_free(engine, limited):
    front, gate = limited(maxQueue=2, perKey={"maxConcurrency": 2}), Gate()
    engine.script(Say(gate, "Hi"), Say(gate, "Hi"))
    clients = [begin(front, "a") for _ in range(4)]
    front.until_status(inFlight=2, queued=2)
    until(lambda: gate.waiting == 2)
    refused = front.chat(ALICE)
    assert error_of(refused) == (429, "overloaded")
    assert "limits.perKey.maxConcurrency" in refused.text
    assert front.chat(BOB).status_code == 200

    front.reconfigure({"limits": {"perKey": {"maxConcurrency": 3}}})
    until(lambda: len(engine.requests) == 5)
    gate.open()
    assert [client.reply().status_code for client in clients] == [200] * 4


def test_a_key_past_its_tokens_is_told_how_long_to_wait(engine, limited, monkeypatch):
    now = time.monotonic()
    monkeypatch.setattr(admission, "time", SimpleNamespace(monotonic=lambda: now))
    front = limited(perKey={"tokensPerMinute": 60})
    engine.script(Say(*[" word"] * 82))
    assert front.chat(ALICE).json()["usage"]["total_tokens"] == 90
    refused = front.chat(ALICE, stream=True)
    assert (error_of(refused), refused.headers["retry-after"]) == ((429, "rate_limit_exceeded"), "31")
    assert "limits.perKey.tokensPerMinute" in refused.text
    assert front.chat(BOB).status_code == 200
    now += 29
    assert front.chat(ALICE).status_code == 429
    now += 2
    assert front.chat(ALICE).status_code == 200


def test_waiting_in_the_queue_is_no_way_around_the_tokens(engine, limited):
    front, gate = limited(maxConcurrency=1, perKey={"tokensPerMinute": 10}), Gate()
    engine.script(Say(gate, *[" word"] * 100))
    clients = [begin(front, "a") for _ in range(3)]
    front.until_status(inFlight=1, queued=2)
    gate.open()
    assert sorted(client.reply().status_code for client in clients) == [200, 429, 429]
    assert front.chat(BOB).status_code == 200


def test_hanging_up_is_no_way_around_the_tokens(engine, limited):
    front = limited(perKey={"tokensPerMinute": 10})
    engine.script(Say(*[" word"] * 100, " last", Gate()))
    client = begin(front, "a", stream=True)
    stream = client.head()
    while b"last" not in stream.readline():
        pass
    client.close()
    front.until_status(inFlight=0)
    assert front.metric("textgen_key_tokens_total", key="alice", kind="completion") >= 100
    assert error_of(front.chat(ALICE)) == (429, "rate_limit_exceeded")


def test_a_prompt_that_is_only_read_counts_against_its_key_and_stays_in_its_cache(engine, limited):
    front = limited(perKey={"tokensPerMinute": 10})
    body = {"text": " word" * 100, "sampling_params": {"max_new_tokens": 0}, "cache_salt": "alice"}
    assert front.api.post("/generate", json=body, headers=ALICE).is_success
    assert engine.requests[-1]["cache_salt"] == "alice"
    assert front.metric("textgen_key_tokens_total", key="alice", kind="prompt") == 100
    assert error_of(front.chat(ALICE)) == (429, "rate_limit_exceeded")


@pytest.mark.parametrize(("dialect", "runs_model"), [("vllm", False), ("sglang", True)])
def test_counting_an_image_costs_tokens_only_where_it_runs_the_model(engine, limited, runs_model):
    front = limited(perKey={"tokensPerMinute": 1})
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(square("red")).decode()}
    body = {"messages": [{"role": "user", "content": [{"type": "image", "source": source}]}]}
    counted = front.api.post("/v1/messages/count_tokens", json=body, headers=ALICE).json()["input_tokens"]
    charged = front.metric("textgen_key_tokens_total", key="alice", kind="prompt")
    assert (charged, front.chat(ALICE).status_code) == ((counted, 429) if runs_model else (0, 200))


@pytest.mark.parametrize("dialect", ["sglang"])
def test_an_image_that_is_counted_to_fit_it_costs_its_tokens_once_even_if_it_does_not_fit(engine, limited):
    front = limited(perKey={"tokensPerMinute": 1})
    messages = [{"role": "user", "content": [image_part(data_url(square("red")))]}]
    usage = front.chat(ALICE, messages=messages, max_length=500).json()["usage"]
    assert len(engine.requests) == 2
    assert error_of(front.chat(BOB, messages=messages, max_length=1)) == (400, "context_length_exceeded")
    charged = [front.metric("textgen_key_tokens_total", key=key, kind="prompt") for key in ("alice", "bob")]
    assert charged == [usage["prompt_tokens"]] * 2


def test_what_a_streamed_response_repeats_of_its_request_counts_as_memory(engine, front):
    engine.script(Say(gate := Gate()))
    body = {"input": "Hello", "metadata": {"note": "a" * 100_000}, "stream": True}
    front.connect().send(request_bytes(body, path="/v1/responses"))
    until(lambda: gate.waiting)
    assert front.metric("textgen_memory_held_bytes") > 600_000


def test_one_key_cannot_take_all_the_memory(engine, limited, monkeypatch):
    monkeypatch.setattr(budget, "_BASE_BYTES", 4_000_000)
    front, gate = limited(maxBodyBytes=100_000), Gate()
    engine.default = lambda body: Say(gate, "Hi")
    prompt = [{"role": "user", "content": "a" * 50_000}]
    for _ in range(30):
        begin(front, "a", messages=prompt)
    until(lambda: gate.waiting + front.metric("textgen_key_requests_total", code="overloaded") == 30)
    assert 5 < gate.waiting < 25
    engine.script("Hi")
    assert front.chat(BOB, messages=prompt).status_code == 200


async def test_the_queue_keeps_its_bounds_and_loses_no_place_whoever_leaves():
    queue, chance, working = FairQueue(3), random.Random(1), []
    queue.resize(3, max_waiting=5, places_each=2)

    async def work(owner):
        await queue.take(owner)
        working.append(owner)
        try:
            assert len(working) <= 3
            assert working.count(owner) <= 2
            for _ in range(chance.randrange(6)):
                await asyncio.sleep(0)
        finally:
            working.remove(owner)
            queue.release(owner)

    tasks = []
    for _ in range(2000):
        tasks.append(asyncio.create_task(work(chance.choice("aaabc"))))
        if chance.random() < 0.3:
            chance.choice(tasks[-8:]).cancel()
        if chance.random() < 0.7:
            await asyncio.sleep(0)
        assert queue.waiting <= 5
    ends = await asyncio.gather(*tasks, return_exceptions=True)
    assert set(map(type, ends)) == {type(None), QueueFull, asyncio.CancelledError}
    assert (queue.taken, queue.waiting) == (0, 0)


async def test_a_burst_of_requests_is_overtaken_by_another_key_and_by_a_later_request():
    starts, order = Starts(), []

    async def start(key, name):
        await starts.turn(key)
        order.append(name)

    async with asyncio.TaskGroup() as group:
        for number in range(1000):
            group.create_task(start("alice", number))
        group.create_task(start("bob", "other key"))
        for _ in range(3):
            await asyncio.sleep(0)
        group.create_task(start("alice", "later"))
    assert order.index("other key") < order.index("later") < 100
    assert [each for each in order if isinstance(each, int)] == list(range(1000))


async def test_those_who_leave_a_burst_hold_up_neither_its_rest_nor_the_next_burst():
    starts = Starts()
    for _ in range(2):
        burst = [asyncio.create_task(starts.turn("alice")) for _ in range(200)]
        await asyncio.sleep(0)
        assert all(each.cancel() for each in burst[50:150])
        for _ in range(50):
            await asyncio.sleep(0)
        assert [each.done() and not each.cancelled() for each in burst] == [True] * 50 + [False] * 100 + [True] * 50
