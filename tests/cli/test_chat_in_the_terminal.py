import subprocess

from tests.support.script import Fail, Say
from tests.support.serve import TEXTGEN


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


def test_an_unknown_preset_is_named(service):
    assert "choose one of cold" in chat(service, "", "--preset", "hot").stderr


def test_a_line_in_another_encoding_is_refused_alone(service):
    done = subprocess.run([TEXTGEN, "chat", "--url", service.url], input=b"caf\xe9\ntea\n", capture_output=True)
    assert (done.returncode, done.stdout, b"that line is not" in done.stderr) == (1, b"tea\n", True)
