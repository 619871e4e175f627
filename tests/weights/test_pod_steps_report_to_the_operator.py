import json
import re
import resource
import urllib.request

import pytest

from textgen_cli.local import free_port
from textgen_runtime.protocol.weights import (
    COMPILE_CACHE_VARIABLE,
    EXIT_PASSING,
    EXIT_PERMANENT,
    PROGRESS_PATH,
    REPORT_LIMIT,
    Failure,
    ModelRequest,
    Progress,
    Reason,
    Report,
    fetch_command,
    inspect_command,
    store_folder,
)
from textgen_runtime.weights import fetch

HALF = 2**19


def outcome(process):
    process.communicate()
    return process.returncode, Report.decode(process.report.read_bytes())


def test_inspect_reports_the_model_and_writes_nothing_else(step, model, commit, tmp_path):
    code, report = outcome(step(inspect_command(model)))

    assert (code, report.inspection.revision, report.failure) == (0, commit, None)
    assert [path.name for path in tmp_path.iterdir()] == ["termination-log-0"]


def test_a_step_imports_no_more_than_it_needs(step, model, commit, store, monkeypatch):
    def imported(command):
        process = step(command)
        modules = {line.rpartition("|")[2].strip() for line in process.communicate()[1].splitlines()}
        assert process.returncode == 0
        assert "textgen_runtime.protocol.weights" in modules
        return modules

    fetch(model, store)
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    never = {"textgen_crds.spec", "textgen_runtime.weights.transfer", "botocore", "modelscope_hub"}
    of_a_source = {"httpx2", "huggingface_hub", "textgen_runtime.weights.inspection"}

    assert not imported(inspect_command(model)) & never
    on_a_full_store = imported(fetch_command(model, commit, str(store), free_port()))
    assert not on_a_full_store & {*never, *of_a_source, "filelock", "http.server", "yaml"}


def test_fetch_makes_the_folder_of_the_compile_cache_or_names_the_field(step, model, commit, store, monkeypatch):
    fetch(model, store)
    (store / "file").touch()
    outcomes = []
    for folder in (store / ".compiled/model/team.smol", store / "file/team.smol"):
        monkeypatch.setenv(COMPILE_CACHE_VARIABLE, str(folder))
        code, report = outcome(step(fetch_command(model, commit, str(store), free_port())))
        outcomes.append((code, folder.is_dir()))

    assert outcomes == [(0, True), (EXIT_PERMANENT, False)]
    assert "storage.compileCache: false" in report.failure.message


def test_the_exit_code_tells_a_passing_failure_from_a_permanent_one(step, hub, model, monkeypatch):
    monkeypatch.setenv("TEXTGEN_RETRY_SECONDS", "1")
    hub.outage = 503
    passing = step(inspect_command(model))
    permanent = step(inspect_command(ModelRequest(uri="file:///absent")))

    outcomes = [(code, report.failure.reason) for code, report in map(outcome, (passing, permanent))]
    assert outcomes == [(EXIT_PASSING, "HubUnreachable"), (EXIT_PERMANENT, "ModelNotFound")]


def test_a_killed_fetch_is_resumed_by_the_one_that_waited(
    step, hub, model, commit, origin, store, contents, wait_until
):
    hub.flow.hold(after_bytes=HALF)
    port = free_port()
    first = step(fetch_command(model, commit, str(store), port))
    second_command = fetch_command(model, commit, str(store), port)  # The port is taken, which costs only the display.
    hub.flow.wait_until_held()

    def progress():
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{PROGRESS_PATH}") as reply:
            return Progress.model_validate_json(reply.read())

    wait_until(lambda: progress().percent in (49, 50))
    second = step(second_command)
    assert any("Waiting for another process" in line for line in second.stderr)
    assert not list(store.glob("[!.]*"))

    first.kill()
    first.wait()
    served = hub.flow.bytes_served
    hub.flow.cut()
    code, report = outcome(second)

    assert (code, report.inspection.revision) == (0, commit)
    assert contents(store / store_folder(model, commit)) == contents(origin)
    assert hub.flow.bytes_served - served < HALF + 2**16
    assert not list((store / ".partial").iterdir())


def test_a_stalled_fetch_ends_when_its_pod_is_deleted(step, hub, model, commit, store):
    hub.flow.hold(after_bytes=HALF)
    process = step(fetch_command(model, commit, str(store), free_port()))
    hub.flow.wait_until_held()
    assert any(re.search(r"Downloading: [45]\d%", line) for line in process.stderr)  # its last line before the stall

    process.terminate()

    assert process.wait(timeout=15) == 143  # by its own handler, which process 1 needs


def test_a_disk_that_fills_midway_is_reported_as_full(step, model, commit, store, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # Under the limit, Python would cache a large module cut short.

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (HALF, HALF))

    code, report = outcome(step(fetch_command(model, commit, str(store), free_port()), preexec_fn=limit))

    assert (code, report.failure.reason) == (EXIT_PERMANENT, "VolumeFull")
    assert not list(store.glob("[!.]*"))


@pytest.mark.parametrize("filler", ["x", "长", "\1", "😀"])
def test_a_long_message_fits_and_keeps_the_model_and_the_remedy(filler):
    failure = Failure.of(Reason.MODEL_NOT_FOUND, f"hf://org/tiny: {filler * 100_000}: check model.uri")

    encoded = Report(failure=failure).encode()

    assert len(encoded) <= REPORT_LIMIT
    message = Report.decode(encoded).failure.message
    assert (message[:14], message[-15:]) == ("hf://org/tiny:", "check model.uri")


@pytest.mark.parametrize("message", ["", "Killed", "{}", '{"version": 2, "failure": {}}', '{"failure": {"reason": "Mo'])
def test_other_termination_messages_are_no_report(message):
    assert Report.decode(message) is None


def test_a_newer_releases_report_is_still_read():
    failure = {"reason": "SomethingNew", "message": "m", "permanent": True, "more": 1}

    assert Report.decode(json.dumps({"version": 1, "failure": failure})).failure.reason == "SomethingNew"


def test_the_kubelet_finds_nothing_to_expand_in_a_request():
    request = ModelRequest(uri="hf://org/$(HF_TOKEN)", revision=r"\$(HF_TOKEN)")

    argument = inspect_command(request)[-1]

    assert "$" not in argument
    assert ModelRequest.model_validate_json(argument.removeprefix("--request=")) == request


def test_the_stores_key_never_changes_between_releases():
    request = ModelRequest(
        uri="hf://HuggingFaceTB/SmolLM2-135M-Instruct", revision="main", endpoint="https://m.example"
    )

    folder = store_folder(request, "12fd25f77366fa6b3b4b768ec3050bf629380bac")

    assert str(folder) == "hf-HuggingFaceTB-SmolLM2-135M-Instruct-b83dbeec527db3169803"


def test_names_that_look_alike_or_climb_get_plain_folders_of_their_own():
    uris = ["hf://a/b-c", "hf://a-b/c", "hf://../../x", "hf://a/" + "长" * 300]

    folders = {store_folder(ModelRequest(uri=uri), revision) for uri in uris for revision in ("1", "../2")}

    assert len(folders) == 8
    assert all(len(folder.parts) == 1 and len(folder.name.encode()) < 128 for folder in folders)
