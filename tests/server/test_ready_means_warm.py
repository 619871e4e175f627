import pytest

from tests.support.background import until
from tests.support.front import error_of
from tests.support.script import Fail, Gate, Say, Think
from tests.support.scripted_engine import rendered
from textgen_runtime.server import claim_files

CAPITAL = {"name": "capital", "prompt": "Capital of France?", "expectRegex": "Paris"}


@pytest.mark.parametrize("dialect", ["vllm", "sglang"])
def test_warmup_covers_streams_batches_constraints_and_presets(engine, serve):
    engine.kill()
    presets = [{"name": "terse", "systemPrompt": "Be terse."}]
    front = serve(state="Starting", warmup={}, live={"generation": {"presets": presets}})
    engine.start()
    front.until_status(state="Ready")

    assert any(body.get("stream") for body in engine.requests)
    assert len({engine.grammar_in(body) for body in engine.requests} - {None}) == 4
    assert any(body["messages"][0]["content"] == "Be terse." for body in engine.requests)


def test_no_traffic_is_taken_until_the_model_has_generated(engine, serve):
    engine.kill()
    front = serve(state="Starting")
    assert [front.admin.get(path).status_code for path in ("/healthz", "/readyz", "/engine/started")] == [200, 503, 503]

    engine.script("Hi", Say(gate := Gate(), "Hi"))
    engine.start()
    until(lambda: gate.waiting)
    assert front.status()["state"] == "Warming"
    assert [front.admin.get(path).status_code for path in ("/readyz", "/engine/started")] == [503, 200]
    assert front.api.get("/health").status_code == 503
    refused = front.chat()
    assert error_of(refused) == (503, "not_ready")
    assert refused.headers["retry-after"]

    gate.open()
    front.until_status(state="Ready")
    assert front.admin.get("/readyz").status_code == front.api.get("/health").status_code == 200


def test_a_failed_probe_is_reported_with_what_came_back_and_tried_again(engine, serve):
    engine.default = lambda body: Say("It is Lyon.")
    front = serve(state="Failed", warmup={"builtin": False, "probes": [CAPITAL]})
    assert front.status()["problem"] == {
        "reason": "ProbeFailed",
        "message": "probe capital expected 'Paris' and got 'It is Lyon.'",
    }
    assert front.admin.get("/readyz").status_code == 503

    engine.default = lambda body: Say("It is Paris.")
    front.until_status(state="Ready", problem=None)
    assert engine.requests[-1]["messages"] == [{"role": "user", "content": "Capital of France?"}]
    assert engine.requests[-1]["temperature"] == 0


def test_an_engine_that_ignores_constraints_never_turns_ready(engine, serve):
    engine.default = lambda body: Say("Well,", " the", " sea", finish="length")
    problem = serve(state="Failed", warmup={}).status()["problem"]
    assert problem["reason"] == "WarmupFailed"
    assert "ignored the constraint" in problem["message"]


@pytest.mark.parametrize(
    ("reply", "setting"), [(Say(Think("OK")), "engine.reasoningParser"), (Say("\n"), "model.chatTemplate")]
)
def test_a_model_whose_plain_chat_has_no_content_never_turns_ready(engine, serve, reply, setting):
    engine.default = lambda body: engine.obey(body) if engine.grammar_in(body) else reply
    assert setting in serve(state="Failed", warmup={}).status()["problem"]["message"]


@pytest.mark.parametrize("reply", [Say(Think("Hm."), "OK"), Say(Think("Hm, well"), finish="length")])
def test_one_that_reasons_first_does(engine, serve, reply):
    engine.default = lambda body: engine.obey(body) if engine.grammar_in(body) else reply
    assert serve(warmup={}).status()["problem"] is None


def test_so_does_one_whose_template_takes_only_a_single_question(engine, serve):
    def single(body):
        if any(message["role"] == "assistant" for message in body.get("messages", ())):
            raise ValueError("only one turn")
        return rendered(body)

    engine.template = single
    assert serve(warmup={}).chat().status_code == 200


def test_an_engine_error_in_warmup_is_reported(engine, serve):
    engine.default = lambda body: Say(Fail(500, "no kernel image is available"))
    assert "no kernel image is available" in serve(state="Failed").status()["problem"]["message"]


def test_an_engine_that_restarts_on_a_claims_changed_files_never_turns_ready(engine, serve, tmp_path, monkeypatch):
    def restart():
        engine.kill()
        front.until_status(state="Starting")
        engine.start()

    monkeypatch.setattr(claim_files, "CLAIM_MOUNT", tmp_path)
    (folder := tmp_path / "model").mkdir()
    for name in ("model.safetensors", "README.md"):
        (folder / name).write_text("old")
    front = serve(weights_dir=str(folder))
    (folder / "README.md").write_text("longer")
    restart()
    front.until_status(state="Ready")
    (folder / "model.safetensors").write_text("longer")
    restart()
    assert front.until_status(state="Failed")["problem"]["reason"] == "SourceChanged"


def test_another_engine_than_the_named_one_is_reported(serve):
    assert serve(state="Failed", engine="sglang").status()["problem"]["reason"] == "WrongEngine"


def test_a_preset_that_fails_its_check_on_the_warmup_prompt_does_not_keep_the_model_unready(engine, serve):
    engine.default = lambda body: Say("no") if body["messages"][0]["content"] == "Strict." else engine.obey(body)
    presets = [{"name": "strict", "systemPrompt": "Strict.", "constraint": {"choice": ["yes"]}}]
    front = serve(warmup={}, live={"generation": {"presets": presets}})
    assert error_of(front.chat(preset="strict")) == (422, "constraint_violation")
