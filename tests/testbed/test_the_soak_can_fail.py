"""The soak's judge and verdict, on replies and windows that a sound product never gives them."""

import contextlib
import json
import socket
import threading
from dataclasses import replace

import httpx
import pytest

from testbed.soak import logs, orphans, verdict
from testbed.soak.faults import FAULTS, in_order, possible_on
from testbed.soak.judge import Outcome, Received, judge
from testbed.soak.load import Request, ask
from testbed.soak.questions import MAX_TOKENS, QUESTIONS

ASKED = {question.name: question for question in QUESTIONS}
FAULT = {fault.name: fault for fault in in_order(0, [fault.name for fault in FAULTS])}
RIGHT = {"choice": "正面", "regex": "AB-1234.", "schema": '{"city": "Rome", "rank": 3}', "grammar": "1+(2*3)=?"}
WRONG = {"choice": "很好", "regex": "AB-1234.\n", "schema": '{"city": "Rome", "rank": 10}', "grammar": "1+2*3=?"}
STORY = "Once upon a time there was a very small model."


def event(value):
    return f"data: {json.dumps(value)}\n\n".encode()


def pieces(text):
    return b"".join(event({"choices": [{"delta": {"content": each}, "finish_reason": None}]}) for each in text)


def reply(question, text, reason="stop", tokens=5):
    usage = {"completion_tokens": tokens}
    if not question.stream:
        return json.dumps(
            {"choices": [{"message": {"content": text}, "finish_reason": reason}], "usage": usage}
        ).encode()
    end = event({"choices": [{"delta": {}, "finish_reason": reason}]}) + event({"choices": [], "usage": usage})
    return b": waiting\n\n" + pieces(text) + end + b"data: [DONE]\n\n"


def outcome(question, body, **rest):
    return judge(question, Received(200, body, **rest)).outcome


@pytest.mark.parametrize("question", [each for each in QUESTIONS if each.kind in RIGHT], ids=lambda each: each.name)
def test_only_a_whole_and_valid_answer_may_end_in_stop(question):
    right = RIGHT[question.kind]
    assert outcome(question, reply(question, right)) is Outcome.GOOD
    for wrong in (WRONG[question.kind], *(right[:length] for length in range(len(right)))):
        assert outcome(question, reply(question, wrong)) is Outcome.FALSE, wrong


@pytest.mark.parametrize("question", [each for each in QUESTIONS if each.kind in RIGHT], ids=lambda each: each.name)
def test_the_token_limit_excuses_no_text_that_ignores_its_constraint(question):
    assert outcome(question, reply(question, STORY, "length", MAX_TOKENS)) is Outcome.FALSE
    begun = outcome(question, reply(question, '{\n  "city": "Rome",\n  "ra', "length", MAX_TOKENS))
    assert begun is (Outcome.GOOD if question.kind == "schema" else Outcome.FALSE)


@pytest.mark.parametrize(
    ("text", "reason", "tokens", "expected"),
    [
        (STORY, "length", MAX_TOKENS, Outcome.GOOD),
        (STORY, "length", MAX_TOKENS - 1, Outcome.FALSE),
        ("Once", "length", MAX_TOKENS, Outcome.FALSE),
        (STORY, "stop", MAX_TOKENS, Outcome.FALSE),
        (STORY, "abort", MAX_TOKENS, Outcome.FALSE),
    ],
)
def test_free_text_is_whole_only_at_the_token_limit(text, reason, tokens, expected):
    question = ASKED["streamed text"]
    assert outcome(question, reply(question, text, reason, tokens)) is expected


@pytest.mark.parametrize(
    ("end", "broke", "expected"),
    [
        (b"", None, Outcome.FALSE),
        (b"data: [DONE]\n\n", None, Outcome.FALSE),
        (b'data: {"choi', None, Outcome.FALSE),
        (b'data: {"choi', "reset", Outcome.FAILED),
        (event({"error": {"code": "engine_error"}}), None, Outcome.FAILED),
        (event({"choices": [{"delta": {}, "finish_reason": "stop"}]}), "reset", Outcome.FALSE),
    ],
)
def test_a_stream_that_is_cut_must_show_it(end, broke, expected):
    assert outcome(ASKED["streamed regex"], pieces("AB-1") + end, broke=broke) is expected


def test_an_error_status_is_a_failure_and_a_200_of_no_reply_is_false():
    question = ASKED["plain choice"]
    assert judge(question, Received(503, b"not ready")) == (Outcome.FAILED, "503 not ready")
    assert outcome(question, b'{"choices": []}') is outcome(question, b"") is Outcome.FALSE


@pytest.mark.parametrize(
    ("beat", "expected"), [(b"", Outcome.HUNG), (b"3\r\n:\n\n\r\n", Outcome.HUNG), (None, Outcome.FAILED)]
)
def test_silence_and_endless_heartbeats_are_hangs_and_a_dropped_connection_is_not(beat, expected):
    done = threading.Event()

    def serve():
        with listener.accept()[0] as connection, contextlib.suppress(ConnectionError):
            connection.recv(65536)
            connection.sendall(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
            while beat is not None and not done.wait(0.01):
                connection.sendall(beat)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve).start()
        with httpx.Client(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", trust_env=False) as http:
            got = ask(http, ASKED["streamed text"], patience=30 if beat is None else 0.2)
        done.set()
    assert judge(ASKED["streamed text"], got).outcome is expected


LIVES = {(pod, container): 0 for pod in "ab" for container in ("engine", "runtime")}
ANSWERED = [Request(0, each.name, 0, 1, Outcome.GOOD, "stop" if each.kind in RIGHT else "length") for each in QUESTIONS]


def window(name, *bad, **changes):
    """One in which just what the fault intends has happened to the pods. `bad` are (second, outcome)."""
    fault = FAULT[name]
    after = {(pod + "2" * (pod in "ab"[: fault.ends]), container): 0 for pod, container in LIVES}
    after[max(after)] += fault.restarts
    requests = [*ANSWERED, *(Request(0, "plain regex", at, at, outcome, "why") for at, outcome in bad)]
    return replace(verdict.Window(fault, 30, requests, "proof", None, LIVES, after), **changes)


def test_only_a_fault_that_takes_a_replica_a_router_or_the_service_away_may_fail_a_request():
    assert verdict.problems([window(name) for name in FAULT]) == []
    forgiven = {name for name in FAULT if not verdict.problems([window(name, (0, Outcome.FAILED))])}
    killed = {"kill-runtime", "kill-engine", "kill-router", "kill-follower"}
    assert forgiven == killed | {"delete-service", "delete-deployment"}


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        (window("delete-deployment", (0, Outcome.FALSE)), "1 false success"),
        (window("delete-deployment", (0, Outcome.HUNG)), "1 hung"),
        (window("kill-engine", (0, Outcome.FAILED), (40, Outcome.FAILED)), "over 40 s 2 failed"),
        (window("roll-out", requests=[]), "no request was answered"),
        (window("roll-out", proof=""), "nothing shows that it happened"),
        (window("roll-out", trouble="still Unschedulable"), "still Unschedulable"),
        (window("roll-out", after=LIVES), "0 pods of the model ended"),
        (window("kill-engine", after=LIVES), "0 containers of the model restarted"),
        (window("kill-operator", after=LIVES | {("a", "engine"): 1}), "1 containers of the model restarted"),
    ],
)
def test_the_verdict_names_the_window_and_what_was_wrong(bad, said):
    (problem,) = verdict.problems([window("scale"), bad])
    assert problem.startswith(bad.fault.name)
    assert said in problem


def test_a_constraint_that_no_reply_ever_met_fails_the_soak():
    cut = [replace(each, detail="length") if each.question == "plain schema" else each for each in ANSWERED]
    assert verdict.problems([window("scale", requests=cut)]) == ["no plain schema request got a whole answer"]


def test_each_outcome_is_counted_in_its_column():
    bad = [(0, Outcome.FAILED)] * 3 + [(0, Outcome.FALSE)] * 2 + [(0, Outcome.HUNG)]
    counts = dict(zip(verdict.HEADING.split(), verdict.row("all", [window("scale", *bad)]).split(), strict=False))
    assert counts == {"window": "all", "seconds": "30", "requests": "15", "good": "9"} | {
        "failed": "3",
        "false": "2",
        "hung": "1",
    }


def test_a_seed_gives_one_order_and_scaling_down_follows_scaling_up():
    def names(seed):
        return [fault.name for fault in in_order(seed, FAULT)]

    assert names(1) == names(1) != names(2)
    assert names(1)[names(1).index("scale") + 1] == "scale-down"
    assert [fault.name for fault in in_order(1, ["roll-out"])] == ["roll-out"]


def test_a_follower_is_killed_only_on_an_engine_that_spans_nodes():
    (fault,) = set(possible_on("vllm")) - set(possible_on("transformers"))
    assert [each.name for each in in_order(1, [fault])] == ["span-nodes", "kill-follower", "one-node-again"]


@pytest.mark.parametrize(
    ("kind", "metadata", "said"),
    [
        ("jobs", {}, "1 jobs in place of 0"),
        ("statefulsets", {}, "1 statefulsets in place of 0"),
        ("persistentvolumeclaims", {}, "2 persistentvolumeclaims in place of 1"),
        ("replicasets", {"ownerReferences": [{"uid": "gone"}]}, "replicasets/extra has no owner"),
        ("replicasets", {"deletionTimestamp": "now"}, "replicasets/extra is being deleted"),
    ],
)
def test_an_orphan_is_found(kind, metadata, said):
    def child(name, **rest):
        return {"metadata": {"name": name, "uid": name, "ownerReferences": [{"uid": "textgenservices"}], **rest}}

    objects = {each: [child(each)] for each in orphans.KINDS} | {
        "jobs": [],
        "statefulsets": [],
        "poddisruptionbudgets": [],
    }
    assert orphans.out_of_place(objects, replicas=1) == []
    objects[kind].append(child("extra", **metadata))
    assert orphans.out_of_place(objects, replicas=1) == [said]


def test_logs_are_kept_when_the_soak_breaks_off(tmp_path):
    (tmp_path / "logs/pod").mkdir(parents=True)
    (tmp_path / "logs/pod/0.log").write_text("last words")
    with pytest.raises(KeyboardInterrupt), logs.kept(tmp_path / "logs", tmp_path / "kept"):
        raise KeyboardInterrupt
    assert (tmp_path / "kept/pod/0.log").read_text() == "last words"
