import csv
import json
import os
import signal
import subprocess

import aiohttp
import pytest
import yaml
from openai.types.chat import ChatCompletion

from tests.support.background import until
from tests.support.batch import (
    assert_each_row_once,
    batch,
    batch_here,
    checkpointed,
    command,
    echo,
    echoing_service,
    holding,
    numbered,
    records,
    saved,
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
        until(lambda: checkpointed(output) == 30 and len(service.engine.requests) == 60)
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
    assert batch_here(source, "--url", service.url, "-o", output)[0] == 0
    written = output.read_bytes()
    assert "the template has changed" in batch_here(source, "--url", service.url, "-o", output, "--template", "{id}")[1]
    assert (
        "the input has changed" in batch_here(numbered(tmp_path / "more.csv", 4), "--url", service.url, "-o", output)[1]
    )
    assert "has no checkpoint" in batch_here(source, "--url", service.url, "-o", source)[1]
    assert output.read_bytes() == written
    for edited in (written.replace(b"row", b"ROW"), written + b"a note\n"):
        output.write_bytes(edited)
        assert "was edited" in batch_here(source, "--url", service.url, "-o", output)[1]
        assert output.read_bytes() == edited


def test_it_outlasts_429s_errors_and_an_engine_restart(tmp_path, output):
    with echoing_service(tmp_path / "service", limits={"maxConcurrency": 2, "maxQueue": 4}) as service:
        source, gate = numbered(tmp_path / "in.csv", 16), holding(service, "row 9")
        both_places = Gate()
        service.engine.script(Say(both_places, Fail()), Say(both_places, Cut()))
        with subprocess.Popen(command(service.url, source, output, "--concurrency=8")) as process:
            until(lambda: '"status":429' in service.log)
            both_places.open()
            until(lambda: gate.waiting)
            service.engine.kill()
            until(lambda: service.http.get("/health").status_code == 503)
            gate.open()
            service.engine.start()
        assert process.returncode == 0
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
        reply = await sender.Sender(session, Endpoint(service.url), print).send(Ask.prompt("Hi"))
    assert (reply.status, json.loads(reply.body)["error"]["code"]) == (502, "engine_error")


def test_mistakes_are_named_before_any_row_is_sent(service, tmp_path, output):
    source = numbered(tmp_path / "in.csv", 3)
    assert "choose one of cold, any" in batch_here(source, "--url", service.url, "-o", output, "--preset", "hot")[1]
    assert "cannot reach" in batch_here(source, "--url", "http://127.0.0.1:1", "-o", output)[1]
    assert "--url must look like" in batch_here(source, "--url", "http://127.0..1", "-o", output)[1]
    assert "must end in .jsonl" in batch_here(source, "--url", service.url, "-o", tmp_path / "out.xls")[1]
    assert (
        f"there is no folder {tmp_path / 'no'}"
        in batch_here(source, "--url", service.url, "-o", tmp_path / "no" / "out.csv")[1]
    )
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


def test_it_can_start_a_model_with_no_manifest(tmp_path, output, weights, scripted_python):
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Well?"}]}
    source = saved(tmp_path / "in.jsonl", [{"prompt": "Well?"}, {"body": body}, {"prompt": "Later"}])
    flags = [source, "-o", output, "--engine=vllm", "--engine-python", scripted_python, "--choice=yes", "--choice=no"]
    subprocess.run([TEXTGEN, "batch", *flags, "--model", f"file://{weights}", "--limit=2"], check=True, timeout=100)
    assert [row["text"] in ("yes", "no") for row in records(output)] == [True] * 2
    assert "the model has changed" in batch_here(*flags, "--model", "org/another")[1]


@pytest.mark.parametrize("kind", ["xlsx", pytest.param("parquet", marks=pytest.mark.matrix)])
def test_a_file_that_is_written_whole_resumes_after_a_kill(service, tmp_path, kind):
    source, output = numbered(tmp_path / f"in.{kind}", 60), tmp_path / f"out.{kind}"
    gate = holding(service, "row 30")
    with subprocess.Popen(command(service.url, source, output)) as process:
        until(lambda: checkpointed(output) == 30 and len(service.engine.requests) == 60)
        process.kill()
    gate.open()
    service.engine.requests.clear()
    assert batch_here(source, "-o", output, "--url", service.url)[0] == 0
    assert_each_row_once(output, 60)
    assert len(service.engine.requests) == 30


@pytest.mark.parametrize("kind", ["jsonl", "xlsx", "parquet"])
def test_a_few_rows_can_be_tried_first(service, tmp_path, kind):
    output = tmp_path / f"out.{kind}"
    flags = [numbered(tmp_path / f"in.{kind}", 5), "-o", output, "--url", service.url]
    status, said = batch_here(*flags, "--limit=2")
    assert (status, "has the first 2 of 5 rows" in said) == (0, True)
    assert_each_row_once(output, 2)
    assert batch_here(*flags)[0] == 0
    assert_each_row_once(output, 5)
    assert len(service.engine.requests) == 5
    assert "already has 5 rows" in batch_here(*flags, "--limit=2")[1]
    output.unlink()
    assert batch_here(*flags, "--template={id}", "--limit=1")[0] == 0
    assert [row["text"] for row in records(output)] == ["0000000"]


def test_a_workbook_that_someone_else_wrote_is_never_overwritten(service, tmp_path):
    source, output = numbered(tmp_path / "in.xlsx", 3), tmp_path / "out.xlsx"
    assert "has no checkpoint" in batch_here(source, "-o", source, "--url", service.url)[1]
    assert batch_here(source, "-o", output, "--url", service.url, "--limit=1")[0] == 0
    edited = numbered(output, 9).read_bytes()
    assert "was edited" in batch_here(source, "-o", output, "--url", service.url)[1]
    assert (output.read_bytes(), len(records(source))) == (edited, 3)


def test_answers_are_not_joined_to_an_input_that_was_saved_meanwhile(service, tmp_path):
    source, output = numbered(tmp_path / "in.xlsx", 2), tmp_path / "out.xlsx"
    original, flags = source.read_bytes(), [source, "-o", output, "--url", service.url]

    def save_and_echo(body):
        numbered(tmp_path / "new.xlsx", 3).replace(source)
        return echo(body)

    service.engine.default = save_and_echo
    assert "was changed while the batch ran" in batch_here(*flags)[1]
    assert not output.exists()
    source.write_bytes(original)
    assert batch_here(*flags)[0] == 0
    assert_each_row_once(output, 2)
    assert len(service.engine.requests) == 2


@pytest.fixture
def piped(service, tmp_path):
    """Starts a batch of 20 rows from standard input to standard output."""
    source = numbered(tmp_path / "in.jsonl", 20)

    def start(*flags):
        with source.open("rb") as stdin:
            env = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "TMPDIR": str(tmp_path)}
            return subprocess.Popen(
                command(service.url, "-", "-", *flags), stdin=stdin, stdout=subprocess.PIPE, env=env
            )

    return start


def test_a_pipe_gets_rows_as_they_come_and_resumes_after_a_kill(service, piped, tmp_path, output):
    gate = holding(service, "row 10")
    with piped() as process:
        assert [json.loads(process.stdout.readline())["text"] for _ in range(10)][-1] == "row 9"
        until(lambda: len(service.engine.requests) == 20)
        process.kill()
    gate.open()
    service.engine.requests.clear()
    output.write_bytes(piped().communicate()[0])
    assert_each_row_once(output, 20)
    assert len(service.engine.requests) == 10
    assert list(tmp_path.glob("cache/textgen/batches/*")) == []


@pytest.mark.matrix
def test_a_pipes_failed_rows_can_be_retried(service, piped, output):
    service.engine.default = lambda body: Say(Fail(400, "no")) if echo(body).steps == ("row 3",) else echo(body)
    assert piped().communicate()[0].count(b"\n") == 20
    service.engine.default = echo
    output.write_bytes(piped("--retry-failed").communicate()[0])
    assert_each_row_once(output, 20)
    assert len(service.engine.requests) == 21


@pytest.mark.matrix
def test_a_reader_that_leaves_ends_the_batch_quietly(service, piped, tmp_path, capfd):
    gate = holding(service, "row 10")
    with piped() as process:
        process.stdout.readline()
        until(lambda: len(service.engine.requests) == 20)  # or a late one would reach the next test
        process.stdout.close()
        gate.open()
    assert (process.returncode, capfd.readouterr().err) == (141, "")
    assert list(tmp_path.glob("cache/textgen/batches/*")) == []


def test_openais_batch_output(service, tmp_path, output):
    chat = {"messages": [{"role": "user", "content": "chat"}]}
    bodies = {"two": chat | {"n": 2}, "bad": chat | {"temperature": 9}, "none": "text"}
    source = tmp_path / "in.jsonl"
    source.write_text("\n".join(json.dumps({"custom_id": name, "body": body}) for name, body in bodies.items()))
    flags = [source, "-o", output, "--url", service.url, "--format=openai"]
    assert batch_here(*flags)[0] == batch_here(*flags, "--retry-failed")[0] == 3
    assert len(service.engine.requests) == 2
    two, bad, none = records(output)
    assert [(row["id"], row["custom_id"]) for row in (two, bad, none)] == [
        (f"batch_req_{number}", name) for number, name in enumerate(bodies, 1)
    ]
    assert (two["error"], two["response"]["status_code"], bool(two["response"]["request_id"])) == (None, 200, True)
    choices = ChatCompletion.model_validate(two["response"]["body"]).choices
    assert [choice.message.content for choice in choices] == ["chat", "chat"]
    assert (bad["response"]["status_code"], bad["error"]["code"]) == (400, "invalid_request")
    assert (none["response"], none["error"]["code"]) == (None, "bad_row")
    assert "--format has changed" in batch_here(*flags[:-1])[1]
