import csv
import json
import signal
import subprocess

import aiohttp
import pytest
import yaml

from tests.support.background import until
from tests.support.batch import (
    assert_each_row_once,
    batch,
    checkpointed,
    command,
    echo,
    echoing_service,
    numbered,
    records,
)
from tests.support.manifests import manifest
from tests.support.script import Cut, Fail, Gate, Say
from tests.support.serve import TEXTGEN
from textgen_cli.batch import sender
from textgen_cli.batch.rows import Ask
from textgen_cli.endpoint import Endpoint


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.jsonl"


def holding(service, prompt):
    """The engine holds this one row until the gate is opened."""
    gate = Gate()
    service.engine.default = lambda body: Say(gate, prompt) if echo(body).steps == (prompt,) else echo(body)
    return gate


def test_csv_keeps_values_as_typed_and_runs_no_formula(service, tmp_path):
    source, output = tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_text('id;text\n007;=1+1\n1.50;-5\n=x;"好\n@"\n')
    assert batch(service.url, source, output, "--template", "{text}", "--preset", "cold").returncode == 0
    with output.open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [
            ["id", "input_text", "text", "finish_reason", "error"],
            ["007", "=1+1", "'=1+1", "stop", ""],
            ["1.50", "-5", "-5", "stop", ""],
            ["=x", "好\n@", "好\n@", "stop", ""],
        ]
    assert {body["temperature"] for body in service.engine.requests} == {0}


def test_openais_batch_format(service, tmp_path, output):
    bodies = {
        "/v1/chat/completions": {"messages": [{"role": "user", "content": "chat"}], "guided_choice": ["chat"]},
        "/v1/completions": {"prompt": "completion"},
        "/v1/responses": {"input": "response"},
        "/v1/embeddings": {"input": "no"},
    }
    source = tmp_path / "in.jsonl"
    lines = [{"custom_id": path, "method": "POST", "url": path, "body": body} for path, body in bodies.items()]
    source.write_text("\n".join(map(json.dumps, lines)))
    assert batch(service.url, source, output).returncode == 3
    assert [row["custom_id"] for row in records(output)] == list(bodies)
    assert [row["text"] for row in records(output)] == ["chat", "completion", "response", None]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_it_resumes_after_being_stopped(service, tmp_path, output, stop):
    source, gate = numbered(tmp_path / "in.csv", 60), holding(service, "row 30")
    with subprocess.Popen(command(service.url, source, output), stderr=subprocess.PIPE, text=True) as process:
        until(lambda: checkpointed(output) == 30)
        if stop == signal.SIGKILL:
            assert "another batch is writing" in batch(service.url, source, output).stderr
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[1]
    if stop == signal.SIGKILL:
        output.write_bytes(output.read_bytes() + b'{"id": "half a rec')
    gate.open()
    service.engine.requests.clear()
    assert batch(service.url, source, output).returncode == 0
    assert_each_row_once(output, 60)
    assert len(service.engine.requests) == 30


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_a_bad_row_is_recorded_and_can_be_retried_alone(service, tmp_path, name):
    source, output, clean = numbered(tmp_path / "in.csv", 5), tmp_path / name, tmp_path / f"clean-{name}"
    service.engine.default = lambda body: Say(Fail(400, "no")) if echo(body).steps == ("row 3",) else echo(body)
    done = batch(service.url, source, output)
    assert (done.returncode, "1 failed" in done.stderr) == (3, True)
    assert "the engine refused the request: no" in output.read_text()
    service.engine.default = echo
    service.engine.requests.clear()
    assert batch(service.url, source, output, "--retry-failed").returncode == 0
    assert len(service.engine.requests) == 1
    batch(service.url, source, clean)
    assert output.read_bytes() == clean.read_bytes()


def test_it_refuses_to_resume_on_anything_changed_and_loses_nothing(service, tmp_path, output):
    source = numbered(tmp_path / "in.csv", 3)
    assert batch(service.url, source, output).returncode == 0
    written = output.read_bytes()
    assert "the template has changed" in batch(service.url, source, output, "--template", "{id}").stderr
    assert "the input has changed" in batch(service.url, numbered(tmp_path / "more.csv", 4), output).stderr
    assert "has no checkpoint" in batch(service.url, source, source).stderr
    assert output.read_bytes() == written
    for edited in (written.replace(b"row", b"ROW"), written + b"a note\n"):
        output.write_bytes(edited)
        assert "was edited" in batch(service.url, source, output).stderr
        assert output.read_bytes() == edited


def test_it_outlasts_429s_errors_and_an_engine_restart(tmp_path, output):
    with echoing_service(tmp_path / "service", limits={"maxConcurrency": 2, "maxQueue": 4}) as service:
        source, gate = numbered(tmp_path / "in.csv", 16), holding(service, "row 9")
        service.engine.script(Say(Fail()), Say(Cut()))
        with subprocess.Popen(command(service.url, source, output, "--concurrency=8")) as process:
            until(lambda: gate.waiting)
            service.engine.kill()
            until(lambda: service.http.get("/health").status_code == 503)
            gate.open()
            service.engine.start()
        assert process.returncode == 0
        assert '"status":429' in service.log
    assert_each_row_once(output, 16)


def test_sigterm_stops_a_batch_that_a_script_put_in_the_background(service, tmp_path, output):
    source, gate = numbered(tmp_path / "in.csv", 1), holding(service, "row 0")
    with subprocess.Popen(["sh", "-c", 'trap "" INT; exec "$@"', "sh", *command(service.url, source, output)]) as job:
        until(lambda: gate.waiting)
        job.terminate()
        try:
            assert job.wait(30) == 130
        finally:
            job.kill()


async def test_a_row_that_outlasts_the_patience_for_an_outage_fails_alone(service, monkeypatch):
    monkeypatch.setattr(sender, "_OUTAGE_SECONDS", 0)
    service.engine.script(Say(Fail()))
    async with aiohttp.ClientSession() as session:
        result = await sender.Sender(session, Endpoint(service.url), None, print).send(Ask.prompt("Hi"))
    assert result.error.startswith("engine_error")


def test_mistakes_are_named_before_any_row_is_sent(service, tmp_path, output):
    source = numbered(tmp_path / "in.csv", 3)
    assert "choose one of cold" in batch(service.url, source, output, "--preset", "hot").stderr
    assert "cannot reach" in batch("http://127.0.0.1:1", source, output).stderr
    assert "--url must look like" in batch("http://127.0..1", source, output).stderr
    assert "must end in .jsonl" in batch(service.url, source, tmp_path / "out.xlsx").stderr
    assert "No such file or directory" in batch(service.url, source, tmp_path / "no" / "out.csv").stderr
    assert not service.engine.requests


def test_it_can_start_its_own_engine(tmp_path, output, weights, scripted_python):
    file, source = tmp_path / "service.yaml", numbered(tmp_path / "in.csv", 3)
    presets = {"presets": [{"name": "yes", "constraint": {"choice": ["yes"]}}]}
    file.write_text(
        yaml.safe_dump(manifest(model={"uri": f"file://{weights}"}, warmup={"builtin": False}, generation=presets))
    )
    argv = [TEXTGEN, "batch", source, "-o", output, "-f", file, "--engine-python", scripted_python, "--preset", "yes"]
    subprocess.run(argv, check=True, timeout=100)
    assert [row["text"] for row in records(output)] == ["yes"] * 3
