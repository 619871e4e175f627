"""What the router reads of a request, and what its policies make of that. Nothing here has a socket."""

import json
from collections import Counter

import pytest

from textgen_runtime.router import question
from textgen_runtime.router.policies import least_load, prefix
from textgen_runtime.router.policies.split import is_for_canary
from textgen_runtime.router.policies.target import Target
from textgen_runtime.server.api import route_for

LONG = "Answer as the handbook says. " * 30
LATER = [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Go on."}]


def read(path="/v1/chat/completions", **body):
    return question.read(route_for(path), json.dumps(body).encode())


def chat(user, system="Be brief.", later=(), **body):
    return read(messages=[{"role": "system", "content": system}, {"role": "user", "content": user}, *later], **body)


def fleet(size):
    return [Target(f"10.0.0.{number}:8000") for number in range(size)]


def placed(pods, questions):
    """By a router of their own, to which all are new."""
    policy = prefix.Prefix()
    return [policy.choose(pods, each) for each in questions]


class TestAConversation:
    def test_is_the_same_in_every_turn_route_and_spelling(self):
        first = [{"role": "user", "content": "Hi"}]
        marked = [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}]
        billed = [{"type": "text", "text": "x-anthropic-billing-header: 7"}, {"type": "text", "text": "Be brief."}]
        spellings = [
            chat("Hi", later=LATER * 20, stream=True, temperature=1),
            chat([{"type": "text", "text": "Hi"}]),
            read("/v1/responses", instructions="Be brief.", input="Hi"),
            read("/v1/responses", instructions="Be brief.", input=first + LATER),
            read("/v1/messages", system=billed, messages=[{"role": "user", "content": marked}]),
        ]
        assert {each.conversation for each in spellings} == {chat("Hi").conversation}

    def test_differs_by_adapter_system_prompt_and_first_message(self):
        others = [chat("Hi"), chat("Ho"), chat("Hi", "Be long."), chat("Hi", model="sql"), chat("Hi", model="law")]
        assert len({each.conversation for each in others}) == len(others)

    def test_of_a_raw_prompt_is_its_beginning(self):
        first, later = (read("/v1/completions", prompt=LONG * 5 + end) for end in ("One", "One, two"))
        assert first == later != read("/v1/completions", prompt="One")

    @pytest.mark.parametrize(
        "body",
        [
            b"",
            b"[]",
            b'{"messages": [7]}',
            b'{"messages": [{"role": []}]}',
            b'{"system": [[]]}',
            b'{"x": ' + b"[" * 99_999,
        ],
        ids=range(6),
    )
    def test_that_cannot_be_read_goes_to_the_least_busy_pod(self, body):
        assert not question.read(route_for("/v1/messages"), body).has_prompt


class TestPrefix:
    def test_a_pod_that_comes_or_goes_moves_only_its_share(self):
        pods, questions = fleet(10), [chat(f"Question {number}") for number in range(1000)]
        with_it, without = placed(pods, questions), placed(pods[1:], questions)
        assert {now for now, then in zip(with_it, without, strict=True) if now is not then} == {pods[0]}
        assert 70 < min(Counter(with_it).values()) <= max(Counter(with_it).values()) < 130

    def test_the_order_in_which_pods_were_found_makes_no_difference(self):
        pods, questions = fleet(5), [chat(f"Question {number}") for number in range(50)]
        assert placed(pods, questions) == placed(pods[::-1], questions)

    @pytest.mark.parametrize(
        "about",
        [
            lambda document, number: chat(f"Question {number}", f"{document} {LONG}"),
            lambda document, number: chat("Hi", f"{document} {LONG} The user is {number}."),
            lambda document, number: chat(f"{document} {LONG} Question {number}"),
            lambda document, number: read("/v1/completions", prompt=f"{document} {LONG} Question {number}"),
        ],
        ids=["system prompt", "its beginning", "first message", "raw prompt"],
    )
    def test_conversations_that_share_a_long_beginning_share_a_pod(self, about):
        chosen = placed(fleet(4), [about(document, number) for number in range(5) for document in range(20)])
        assert chosen == chosen[:20] * 5
        assert len(set(chosen)) == 4

    def test_a_system_prompt_that_all_share_is_spread_over_all(self):
        chosen = placed(fleet(4), [chat(f"Question {number}", LONG) for number in range(400)])
        assert min(Counter(chosen).values()) > 70

    def test_one_busy_prompt_spills_over_within_the_bound(self):
        pods, policy, same = fleet(4), prefix.Prefix(), chat("Hi", later=LATER)
        for count in range(1, 401):
            policy.choose(pods, same).open += 1
            assert max(pod.open for pod in pods) <= max(1.25 * count / 4, count / 4 + 2) + 1
        assert max(pod.open for pod in pods) > 120

    def test_a_new_prompt_takes_a_busier_pod_only_where_prompts_come_again(self):
        pods, policy = fleet(2), prefix.Prefix()
        pods[0].open = 2
        assert {policy.choose(pods, chat(f"Once {number}")) for number in range(20)} == {pods[1]}
        again = [[policy.choose(pods, chat(f"Twice {number}")) for _ in range(2)] for number in range(100)]
        assert all(first is second for first, second in again[50:])
        assert {first for first, _ in again[50:]} == set(pods)

    def test_what_it_remembers_is_bounded(self, monkeypatch):
        monkeypatch.setattr(prefix, "_REMEMBERED_CONVERSATIONS", 10)
        pods, policy = fleet(2), prefix.Prefix()
        for number in range(100):
            policy.choose(pods, chat(f"{number} {LONG}"))
        assert len(policy._recent) == len(policy._sharing) == 10


def test_equally_busy_pods_take_turns_under_least_load():
    pods = fleet(3)
    pods[1].open = 1
    assert [least_load.choose(pods, turn) for turn in range(4)] == [pods[0], pods[2]] * 2


@pytest.mark.parametrize("text", ["Question {}", "{}", LONG + "{:04}"], ids=["short", "bare", "long"])
def test_a_canary_gets_its_weight_and_a_higher_one_only_adds(text):
    conversations = [chat(text.format(number)).conversation for number in range(1000)]
    at = {weight: {each for each in conversations if is_for_canary(each, weight)} for weight in (0, 20, 50, 100)}
    assert 150 <= len(at[20]) <= 250
    assert set() == at[0] < at[20] < at[50] < at[100] == set(conversations)
