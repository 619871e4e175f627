"""`textgen serve` around a scripted engine. tests/real starts the real ones with it."""

import json
import os
import re
import select
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.background import until
from tests.support.manifests import manifest
from tests.support.scripted_engine import ScriptedEngine
from tests.support.serve import Serve
from textgen_cli.local import free_port

ANY_PORTS = ("--port=0", "--admin-port=0")
BRIEF = {"builtin": False}


@pytest.fixture
def own_engine(tmp_path, weights, scripted_python):
    document = manifest(model={"uri": f"file://{weights}"}, warmup=BRIEF)
    with Serve(tmp_path, document, "--engine-python", scripted_python) as serve:
        yield serve.ready()


@pytest.fixture
def engine():
    with ScriptedEngine() as running:
        yield running


def engine_pid(serve):
    return int(re.findall(r"engine pid (\d+)", serve.said)[-1])


def runs(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def refusal(done):
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stderr


def test_the_printed_curl_line_works_and_a_killed_engine_comes_back(own_engine):
    curl = own_engine.hear(r"(curl [^\n]*)\n")[1]
    assert re.search(
        r'"text":"(yes|no)"', subprocess.check_output(curl, shell=True, text=True, stderr=subprocess.DEVNULL)
    )
    os.kill(engine_pid(own_engine), signal.SIGKILL)
    own_engine.hear("Starting the engine again.*Warming up.*Ready")
    assert own_engine.http.post("/v1/text-generation", json={"prompt": "Hi", "max_tokens": 1}).status_code == 200


def test_ctrl_c_lets_a_stream_finish_and_then_stops_the_engine(own_engine):
    body = {"prompt": "Hi", "max_tokens": 50, "stream": True}
    with own_engine.http.stream("POST", "/v1/text-generation", json=body) as reply:
        own_engine.process.send_signal(signal.SIGINT)
        assert reply.read().endswith(b"data: [DONE]\n\n")
    assert own_engine.process.wait(30) == 0
    assert not runs(engine_pid(own_engine))
    assert "Traceback" not in own_engine.said


def test_the_engine_does_not_outlive_a_killed_command(own_engine):
    own_engine.process.kill()
    until(lambda: not runs(engine_pid(own_engine)))


def test_an_engine_that_cannot_start_is_explained(textgen, weights, scripted_python):
    sections = {"model": {"uri": f"file://{weights}"}, "engine": {"extraArgs": ["--unheard-of"]}}
    said = refusal(textgen("serve", *ANY_PORTS, "--engine-python", scripted_python, **sections))
    assert re.search(r"textgen: the engine exited.*--unheard-of.*engine\.extraArgs", said)


def test_another_sites_page_is_refused_until_the_manifest_lists_it(tmp_path, engine):
    def post():
        headers = {"origin": "https://app.example", "content-type": "text/plain"}
        return serve.http.post("/v1/text-generation", content='{"prompt": "Hi"}', headers=headers)

    with Serve(tmp_path, manifest(warmup=BRIEF), "--engine-url", engine.url) as serve:
        serve.ready()
        assert post().status_code == 403
        serve.write(manifest(warmup=BRIEF, service={"corsOrigins": ["https://app.example"]}))
        until(lambda: post().is_success)
        assert "need a restart" not in serve.said


def test_with_no_manifest_a_flag_lists_the_page(tmp_path, engine, textgen):
    with Serve(tmp_path, None, "--engine-url", engine.url, "--cors-origin", "https://app.example") as serve:
        assert serve.ready().http.get("/v1/models", headers={"origin": "https://app.example"}).is_success
    assert "service.corsOrigins" in refusal(textgen("serve", "--cors-origin=*", warmup=BRIEF))


def test_an_edited_preset_and_keys_from_the_environment(tmp_path, engine):
    with Serve(tmp_path, manifest(warmup=BRIEF), "--engine-url", engine.url, env={"TEXTGEN_API_KEYS": "a, b"}) as serve:
        url = f"{serve.ready().url}/v1/models"
        assert serve.http.get(url).status_code == 401
        serve.write(manifest(warmup=BRIEF, generation={"presets": [{"name": "new"}]}))
        until(lambda: "smol@new" in serve.http.get(url, headers={"authorization": "Bearer b"}).text)
        serve.write(manifest(warmup=BRIEF, model={"servedName": "other"}))
        serve.hear("need a restart")


def test_a_terminal_gets_words_and_anything_else_the_json_log(tmp_path, engine):
    def asked(name, **options):
        with Serve(tmp_path / name, manifest(warmup=BRIEF), "--engine-url", engine.url, **options) as serve:
            serve.ready().http.post("/v1/text-generation", json={"prompt": "Hi"}).raise_for_status()
            serve.write(manifest(generation={"presets": [{"name": "bad", "constraint": {"regex": "("}}]}))
            until(lambda: "the constraint of preset bad" in serve.said + serve.log)
        return serve

    assert "request" in [json.loads(line)["message"] for line in asked("file").log.splitlines()]
    screen, terminal = os.openpty()
    with os.fdopen(screen, "rb"), os.fdopen(terminal, "wb"):
        assert "200 /v1/text-generation: ok, 2 tokens in" in asked("terminal", terminal=terminal).said
        assert not select.select([screen], [], [], 0)[0]


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"engine": {"name": "sglang"}}, "calls itself 'vllm', but engine.name is sglang"),
        ({"generation": {"presets": [{"name": "bad", "constraint": {"regex": "("}}]}}, "the constraint of preset bad"),
        ({"warmup": {"probes": [{"name": "p", "prompt": "Hi", "expectRegex": "Paris"}]}}, "got 'Hello there.'"),
        ({"auth": {"apiKeysSecretRef": {"name": "keys"}}}, "TEXTGEN_API_KEYS"),
    ],
    ids=["wrong engine", "broken preset", "failed probe", "no keys"],
)
def test_a_service_that_cannot_become_ready_says_why_and_exits(textgen, engine, sections, cause):
    assert cause in refusal(textgen("serve", *ANY_PORTS, "--engine-url", engine.url, **sections))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ((), 'pip install ".[vllm]"'),
        (("--engine-python", "/no/such/python"), "is not a program"),
        (("--engine-url", "localhost:8001"), "must look like http://"),
        (("--engine-url", "http://127.0.0.1:1", "--cache-dir", "store"), "leave out"),
    ],
)
def test_a_mistake_is_named_before_any_download(textgen, flags, cause):
    assert cause in refusal(textgen("serve", *ANY_PORTS, *flags, model={"endpoint": "http://127.0.0.1:1"}))


def test_the_port_for_an_engine_is_kept_from_others_until_it_starts():
    port = free_port()
    with socket.socket() as other, pytest.raises(OSError, match="in use"):
        other.bind(("127.0.0.1", port))
    socket.create_server(("127.0.0.1", port)).close()


def test_a_port_in_use_is_named(textgen):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"cannot listen on 127.0.0.1:{port}" in refusal(textgen("serve", f"--port={port}", "--admin-port=0"))
