import pytest

from tests.server.routes import ROUTES, ask, text_of
from tests.support.background import until
from tests.support.front import CHAT, deltas, error_of, events
from tests.support.script import Forever, Gate, Say, Think

RATING = {"type": "object", "properties": {"stars": {"type": "integer", "maximum": 5}}, "required": ["stars"]}
GOOD, BAD = '{"stars": 5}', '{"stars": 6}'


def test_each_retry_differs_and_the_reply_is_the_last_attempts(engine, front):
    engine.script(Say(*BAD), Say(*"not JSON"), GOOD)
    reply = front.chat(guided_json=RATING, temperature=0, seed=1)
    assert (text_of(reply), reply.headers["x-textgen-attempts"]) == (GOOD, "3")
    assert reply.json()["usage"]["completion_tokens"] == 1

    assert len({body["seed"] for body in engine.requests}) == 3
    assert [body["temperature"] for body in engine.requests] == [0, 0.3, 0.3]
    *asked, said, complaint = engine.requests[1]["messages"]
    assert (asked, said) == (engine.requests[0]["messages"], {"role": "assistant", "content": BAD})
    assert complaint["role"] == "user"
    assert "stars" in complaint["content"]
    assert len(engine.requests[2]["messages"]) == 3


def test_a_seed_decides_the_retries_too(engine, front):
    for _ in range(2):
        engine.script(BAD, GOOD)
        front.chat(guided_json=RATING, seed=1)
    assert engine.requests[1] == engine.requests[3]


def test_only_the_choice_that_failed_is_retried(engine, front):
    engine.default = lambda body: Say(BAD if body["seed"] == 11 else GOOD)
    reply = front.chat(guided_json=RATING, n=3, seed=10)
    assert [(each["index"], each["message"]["content"]) for each in reply.json()["choices"]] == [
        (index, GOOD) for index in range(3)
    ]
    assert len({body["seed"] for body in engine.requests}) == len(engine.requests) == 4
    assert (reply.headers["x-textgen-attempts"], reply.json()["usage"]["completion_tokens"]) == ("2", 3)


def test_a_choice_that_cannot_be_made_valid_stops_the_others(engine, serve):
    front = serve(live={"guided": {"maxAttempts": 1}})
    engine.script(Say(Gate()), BAD)
    assert error_of(front.chat(guided_json=RATING, n=2)) == (422, "constraint_violation")
    until(lambda: engine.active == 0)


@pytest.mark.parametrize("route", ROUTES)
def test_with_the_attempts_used_up_the_error_names_what_failed(engine, serve, route):
    front = serve(live={"guided": {"maxAttempts": 2, "retryTemperature": 0.9}})
    engine.default = lambda body: Say(BAD)
    reply = ask(front, route, guided_json=RATING, do_sample=False)
    assert (error_of(reply), reply.headers["x-textgen-attempts"]) == ((422, "constraint_violation"), "2")
    assert "stars" in reply.json()["error"]["message"]
    assert [body["temperature"] for body in engine.requests] == [0, 0.9]


@pytest.mark.parametrize("route", ROUTES)
def test_a_stream_that_fails_its_check_ends_in_an_error_and_nothing_like_success(engine, front, route):
    engine.script(BAD)
    reply = ask(front, route, stream=True, guided_json=RATING)
    assert [event["error"]["code"] for event in events(reply) if "error" in event] == ["constraint_violation"]
    assert not any(sign in reply.text for sign in ('"stop"', "[DONE]", "completed"))
    assert len(engine.requests) == 1


@pytest.mark.parametrize("fragment", ["12", "1x"], ids=["valid", "invalid"])
def test_a_cut_reply_ends_in_length_and_is_not_retried(engine, front, fragment):
    engine.default = lambda body: Say(fragment, finish="length")
    whole = front.chat(regex="[0-9]+")
    assert (text_of(whole), whole.json()["choices"][0]["finish_reason"]) == (fragment, "length")
    assert events(front.chat(regex="[0-9]+", stream=True))[-2]["choices"][0]["finish_reason"] == "length"
    assert len(engine.requests) == 2


STOPS = {
    "inside JSON it does not apply": ({"guided_json": {"type": "array"}}, ",", "[1, 2]", "[1, 2]"),
    "nor inside a choice": ({"guided_choice": ["a, b"]}, ",", "a, b", "a, b"),
    "a regex needs it": ({"regex": r"\w+@\w+\.com\n"}, "\n", "a@b.com\n", "a@b.com\n"),
    "a regex does not need it": ({"regex": r"[a-z ]+"}, " end", "one en two end three", "one en two"),
    "a regex is not complete at the first": ({"regex": r"a;b(;c)*"}, ";", "a;b;c;c", "a;b"),
    "a grammar needs it": ({"ebnf": 'root ::= ([a-z] ";")+'}, ";", "a;b;", "a;"),
    "only its beginning comes": ({"regex": r"[a-z ]+"}, " end", "one en", "one en"),
}


@pytest.mark.parametrize("case", STOPS)
def test_a_stop_string_never_breaks_a_constraint(engine, front, case):
    fields, stop, generated, returned = STOPS[case]
    for pieces in (generated, [generated]):
        for stream in (False, True):
            engine.script(Say(*pieces))
            assert text_of(front.chat(stop=stop, stream=stream, **fields)) == returned
            assert "stop" not in engine.requests[-1]


def test_the_engine_is_stopped_at_a_stop_string_that_the_front_applies(engine, front):
    engine.script(Say("a", ";", Forever(("b",))))
    reply = front.chat(regex="[ab;]+", stop=";").json()
    assert (reply["choices"][0]["finish_reason"], reply["usage"]["completion_tokens"]) == ("stop", 2)
    until(lambda: engine.abandoned)


def test_with_no_constraint_the_engine_applies_it(engine, front):
    front.chat(stop=";")
    assert engine.requests[-1]["stop"] == [";"]


@pytest.mark.parametrize("dialect", ["vllm", "sglang"])
def test_reasoning_is_passed_on_and_not_checked(engine, front):
    engine.default = lambda body: Say(Think("Six? "), Think("No."), GOOD)
    message = front.chat(guided_json=RATING).json()["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == ("Six? No.", GOOD)
    stream = front.chat(guided_json=RATING, stream=True)
    assert (deltas(stream, "reasoning_content"), deltas(stream)) == (["Six? ", "No."], [GOOD])


@pytest.mark.parametrize("stream", [False, True])
def test_an_answer_filed_under_reasoning_is_still_the_answer(engine, front, stream):
    engine.script(Say(Think(GOOD)))
    assert text_of(ask(front, CHAT, stream=stream, guided_json=RATING)) == GOOD


def test_reasoning_with_no_answer_is_no_success(engine, front):
    engine.default = lambda body: Say(Think("Hmm."))
    assert error_of(front.chat(guided_json=RATING)) == (422, "constraint_violation")


@pytest.mark.parametrize(("max_length", "turns"), [(1000, 3), (30, 1)])
def test_the_complaint_is_shown_if_it_fits_within_max_length(engine, front, max_length, turns):
    engine.script(BAD, GOOD)
    assert front.chat(guided_json=RATING, max_length=max_length).json()["usage"]["total_tokens"] < max_length
    first, second = engine.requests
    assert len(second["messages"]) == turns
    assert (second["max_tokens"] < first["max_tokens"]) == (turns == 3)


def test_a_retry_has_no_seed_unless_the_caller_gave_one(front, engine):
    engine.script("b", "a")
    assert text_of(front.chat(regex="a")) == "a"
    assert ["seed" in body for body in engine.requests] == [False, False]
