import json
import os
import sys

import pytest

from tests.support.background import until
from tests.support.front import CHAT, error_of, events
from tests.support.script import Fail, Gate, Say
from tests.support.secret import Secret
from textgen_runtime.server import log, metrics
from textgen_runtime.server.generation.pipeline import Pipeline

PRESETS = {"generation": {"presets": [{"name": "a"}]}}


@pytest.fixture
def logged(written, capsys):
    """Gives all that has been logged or printed once so many requests have their line, and those lines."""

    def requests():
        return [line for line in map(json.loads, written().splitlines()) if line["message"] == "request"]

    def once_there_are(count):
        until(lambda: len(requests()) >= count)
        return written() + "".join(capsys.readouterr()), requests()

    return once_there_are


def test_requests_tokens_attempts_and_violations_are_counted(engine, serve):
    front = serve(live=PRESETS)
    engine.script("no", "yes")
    usage = front.chat(preset="a", regex="yes").json()["usage"]
    streamed = events(front.chat(stream=True, stream_options={"include_usage": True}))[-2]["usage"]
    front.chat(temperature=9)
    assert front.metric("textgen_requests_total", route=CHAT, code="ok", preset="a") == 1
    assert front.metric("textgen_requests_total", code="ok", preset="") == 1
    assert front.metric("textgen_requests_total", code="invalid_request") == 1
    assert front.metric("textgen_attempts_total") == 3
    assert front.metric("textgen_constraint_violations_total", constraint="regex") == 1
    assert front.metric("textgen_tokens_total", kind="prompt") == usage["prompt_tokens"] + streamed["prompt_tokens"]
    assert front.metric("textgen_tokens_total", kind="completion") == 3
    assert front.metric("textgen_time_to_first_token_seconds_count") == 1
    assert front.metric("textgen_request_duration_seconds_count") == 2


def test_a_key_is_named_with_the_tokens_of_all_its_attempts(engine, serve, tmp_path, logged):
    (secret := Secret(tmp_path / "keys")).write(alice="key-a", bob="key-b")
    front = serve(keys=secret.folder)
    engine.script("no", "yes", "no", "no", "no")
    usage = front.chat({"x-api-key": "key-a"}, regex="yes").json()["usage"]
    assert front.chat({"x-api-key": "key-b"}, regex="yes").status_code == 422
    _, lines = logged(2)
    assert [(line["key"], line["completion_tokens"]) for line in lines] == [("alice", 2), ("bob", 3)]
    assert lines[0]["prompt_tokens"] > usage["prompt_tokens"]  # which is the last attempt's alone
    for line in lines:
        assert front.metric("textgen_key_requests_total", key=line["key"], code=line["code"]) == 1
        for kind in ("prompt", "completion"):
            assert front.metric("textgen_key_tokens_total", key=line["key"], kind=kind) == line[f"{kind}_tokens"]


def test_the_keys_in_metrics_are_bounded_through_rotation(serve, tmp_path, monkeypatch):
    def labelled():
        return {each.labels["key"] for each in front.samples() if "key" in each.labels}

    monkeypatch.setattr(metrics, "_MOST_KEYS", 2)
    (secret := Secret(tmp_path / "keys")).write(a="1", b="2", c="3")
    front = serve(keys=secret.folder)
    for key in ("1", "2", "3", "wrong"):
        front.chat({"x-api-key": key})
    assert labelled() == {"a", "b", "(other)"}
    secret.write(b="2", d="4")
    until(lambda: labelled() == {"b", "d", "(other)"})


def test_lines_that_no_one_reads_are_dropped_and_counted(front, monkeypatch):
    until(lambda: not log.stdout._lines)
    monkeypatch.setattr(log, "_BACKLOG_LINES", 3)
    out_of, into = os.pipe()
    with os.fdopen(out_of, "rb") as pipe, os.fdopen(into, "w") as stdout, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stdout)
        log.event("more than a pipe holds", text="a" * 2**20)
        assert [front.chat().status_code for _ in range(5)] == [200] * 5
        assert front.metric("textgen_log_lines_dropped_total") == 3
        lines = map(json.loads, pipe)
        assert next(line for line in lines if line["message"] == "log lines dropped")["count"] == 3
        log.flush()


def test_the_queue_shows(engine, serve):
    front = serve(live={"limits": {"maxConcurrency": 1}})
    engine.script(Say(Gate()))
    for _ in range(3):
        front.begin_chat()
    until(lambda: front.metric("textgen_queue_depth") == 2)
    assert front.metric("textgen_requests_in_flight") == front.metric("textgen_ready") == 1


def test_no_label_comes_from_a_request(front):
    for number in range(3):
        front.chat(preset=f"typed{number}")
        front.chat(model=f"smol@typed{number}")
        front.api.get(f"/typed{number}")
        front.api.get(f"/v1/models/typed{number}")
    assert front.metric("textgen_requests_total") == 12
    assert "typed" not in front.admin.get("/metrics").text


def test_the_engines_metrics_stand_beside_ours_which_outlive_them(engine, front):
    assert front.metric("vllm:generation_tokens_total") == engine.tokens > 0
    engine.kill()
    front.until_status(state="Starting")
    assert [each.value for each in front.samples() if each.name == "textgen_ready"] == [0]


def test_each_request_has_one_line_and_none_holds_a_secret(engine, serve, tmp_path, logged):
    (keys := tmp_path / "keys").mkdir()
    (keys / "one").write_text("SECRET-key")
    front = serve(keys=keys, live=PRESETS)
    key = {"authorization": "Bearer SECRET-key"}
    private = [{"role": "user", "content": "SECRET prompt"}]
    engine.script("SECRET reply", Say(Fail(500, "SECRET prompt")), "SECRET reply")
    replies = [
        front.chat(key | {"x-request-id": "mine"}, messages=private, preset="a"),
        front.chat(key, messages=private),
        front.chat(key, messages=private, regex="SECRET[0-9]", stream=True),
        front.chat(key, preset="SECRET"),
        front.chat({"authorization": "Bearer SECRET-guess"}),
        front.api.get("/SECRET?key=SECRET", headers=key),
    ]
    written, lines = logged(len(replies))
    assert "SECRET" not in written
    assert [line["id"] for line in lines] == [reply.headers["x-request-id"] for reply in replies]
    assert [(line["status"], line["code"]) for line in lines] == [
        (200, "ok"),
        (502, "engine_error"),
        (200, "constraint_violation"),
        (400, "unknown_preset"),
        (401, "invalid_api_key"),
        (404, "not_found"),
    ]
    assert lines[0].items() >= {"id": "mine", "route": CHAT, "preset": "a", "completion_tokens": 1}.items()


def test_a_fault_of_ours_is_a_500_and_is_logged_without_its_message(front, monkeypatch, logged):
    async def faulty(*_):
        raise KeyError("SECRET prompt")

    monkeypatch.setattr(Pipeline, "prepare", faulty)
    reply = front.chat()
    assert error_of(reply) == (500, "internal_error")
    written, _ = logged(1)
    assert "KeyError" in written
    assert "SECRET" not in written + reply.text
