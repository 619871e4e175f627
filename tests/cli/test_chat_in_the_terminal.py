import os
import subprocess

import pytest
import typer

from tests.support.script import Fail, Say, Think
from tests.support.serve import TEXTGEN
from tests.support.stand_in_service import StandInService, finish, piece
from textgen_cli.console import UserError
from textgen_cli.endpoint import Endpoint, Reply
from textgen_cli.main import app


def chat(service, typed, *flags):
    argv = [TEXTGEN, "chat", "--url", f"{service.url}/v1", *flags]
    return subprocess.run(argv, input=typed, capture_output=True, text=True, timeout=100)


def sent(service):
    return [[message["content"] for message in body["messages"]] for body in service.engine.requests]


def test_history_presets_and_commands(service):
    done = chat(service, "one\ntwo \\\nlines\n/reset\n/system Be brief.\n/preset cold\n//three\n/quit\nunread\n")
    assert (done.returncode, done.stdout) == (0, "one\ntwo \nlines\n/three\n")
    assert sent(service) == [["one"], ["one", "one", "two \nlines"], ["Be brief.", "/three"]]
    assert [body.get("temperature") for body in service.engine.requests] == [None, None, 0]


def test_a_reply_cannot_drive_the_terminal(service):
    service.engine.script("\x1b]0;title\x07a\u2028b")
    assert chat(service, "Hi\n").stdout == "\ufffd]0;title\ufffda\u2028b\n"


def test_a_failed_turn_is_reported_and_left_out_of_the_history(service):
    service.engine.script(Say("Half", Fail()))
    done = chat(service, "one\ntwo\n")
    assert (done.returncode, "error: engine_error" in done.stderr) == (1, True)
    assert sent(service)[-1] == ["two"]


def test_a_cut_reply_is_in_the_status_and_an_empty_one_not_in_the_history(service):
    service.engine.script(Say(Think("Hm"), finish="length"))
    done = chat(service, "one\nC:\\")
    assert (done.returncode, sent(service), "not in the history" in done.stderr) == (3, [["one"], ["C:\\"]], True)


def test_one_answer_goes_into_a_pipe_as_it_was_written(service):
    service.engine.script("a\r\nb\fc")
    argv = [TEXTGEN, "chat", "--url", service.url, "Hi"]
    assert subprocess.run(argv, input=b"", capture_output=True).stdout == b"a\r\nb\fc\n"


@pytest.mark.parametrize("proxy", ["http://127.0.0.1:1", "socks5://127.0.0.1:1"])
def test_a_proxy_is_not_asked_for_a_local_service_and_is_named_for_another(service, monkeypatch, proxy):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("all_proxy", proxy)
    assert "cold" in Endpoint(service.url).presets()
    with pytest.raises(UserError, match="NO_PROXY"):
        Endpoint("http://service.invalid").presets()


def test_an_unknown_preset_is_named(service):
    assert "choose one of cold" in chat(service, "", "--preset", "hot").stderr


def test_a_line_in_another_encoding_is_refused_alone(service):
    done = subprocess.run([TEXTGEN, "chat", "--url", service.url], input=b"caf\xe9\ntea\n", capture_output=True)
    assert (done.returncode, done.stdout, b"that line is not" in done.stderr) == (1, b"tea\n", True)


def test_a_prompt_is_answered_once_with_what_is_piped_in(service):
    done = chat(service, "/quit\n第二行\n", "/reset means:", "--system", "Be brief.")
    assert sent(service) == [["Be brief.", "/reset means:\n\n/quit\n第二行\n"]]
    assert (done.returncode, done.stdout, done.stderr) == (0, "/reset means:\n\n/quit\n第二行\n\n", "")


def test_a_script_can_tell_a_cut_reply_and_gets_only_the_text():
    with StandInService() as service:
        scores = {"no": 0.25, "yes": 0.75}
        service.script(piece("ye"), finish("length", choice_scores=scores), headers={"x-textgen-truncated": "4"})
        done = chat(service, "", "Hi")
    assert (done.returncode, done.stdout) == (3, "ye\n")
    assert done.stderr.startswith("  75.0%  yes\n  25.0%  no\n(the model did not see the 4 oldest messages")
    assert done.stderr.endswith("(cut off by the token limit)\n")


@pytest.mark.parametrize("command", ["chat", "ui"])
def test_the_local_service_is_the_default(command):
    commands = typer.main.get_command(app).commands
    serve, client = ({each.name: each.default for each in commands[name].params} for name in ("serve", command))
    assert client["url"] == f"http://{serve['host']}:{serve['port']}"


def read(*events):
    with StandInService() as service:
        service.script(*events)
        list(Endpoint(service.url).chat({}, reply := Reply()))
    return reply


def test_events_may_be_spelled_in_any_way_that_the_standard_allows():
    event = b': waiting\r\n\r\ndata:{"choices":\r\ndata: [{"delta": {"content": "a\xe2\x80\xa8b"}}]}\r\n\r\n'
    assert read(event, piece("c" * 2**21), finish(), {"choices": [], "usage": {}}).text == "a\u2028b" + "c" * 2**21


@pytest.mark.parametrize(
    ("events", "error"),
    [
        ([b"data: [DONE]\n\n"], "broke off"),
        ([b"data: {oops\n\n", finish()], "cannot be read"),
        ([{"choices": [{"delta": {"content": 7}}]}, finish()], "cannot be read"),
        ([{"error": {"code": "timeout", "message": "too slow"}}], "^timeout: too slow$"),
    ],
    ids=["no finish", "no JSON", "wrong shape", "error"],
)
def test_a_broken_stream_is_never_a_whole_reply(events, error):
    with pytest.raises(UserError, match=error):
        read(piece("half"), *events)


def test_an_outage_is_told_in_plain_words():
    with StandInService() as service, pytest.raises(UserError, match="it does not speak HTTPS"):
        Endpoint(service.url.replace("http", "https")).presets()
    with pytest.raises(UserError, match="nothing is listening there; start a service with textgen serve"):
        Endpoint(service.url).presets()
