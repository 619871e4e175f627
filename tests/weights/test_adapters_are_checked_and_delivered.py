"""An adapter is inspected and fetched as a model is, and held against the model before an engine sees it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from testbed.lora import HIDDEN, write_adapter, write_tensors
from tests.support.background import until
from tests.support.lora import pin
from tests.support.sources import every_source
from textgen_runtime.models.lora import names_same_model
from textgen_runtime.protocol.adapters import CREDENTIALS_VARIABLE, TEMPLATE_VARIABLE, Delivery
from textgen_runtime.protocol.pod import LiveConfig
from textgen_runtime.protocol.weights import ModelRequest, Reason, WeightsFormat, adapters_command
from textgen_runtime.weights import WeightsError, inspect
from textgen_runtime.weights.adapter_fetcher import deliver
from textgen_runtime.weights.credentials import MountedCredentials

WEIGHTS = "adapter_model.safetensors"


@pytest.fixture
def base(tmp_path):
    (folder := tmp_path / "base").mkdir()
    write_tensors(folder / "model.safetensors", {"model.layers.0.self_attn.q_proj.weight": (16, 16)})
    return folder


def request_for(uri, endpoint=None):
    return ModelRequest(uri=uri, endpoint=endpoint, format=WeightsFormat.LORA)


def pinned(request, name="sql"):
    return pin(name, inspect(request).revision).model_copy(update={"request": request})


@every_source
def test_each_source_delivers_the_two_files_and_no_other(scheme, hub, tmp_path, store, base, contents):
    origin = write_adapter(tmp_path / "sql", hidden=16)
    wanted = contents(origin)
    (origin / "new_embeddings.bin").write_bytes(b"a pickle")
    hub.add("org/sql", origin)
    request = request_for(f"{scheme}://org/sql", hub.endpoint)
    lora = inspect(request).lora
    assert (lora.rank, lora.layers, lora.hidden_size) == (8, 1, 16)
    assert contents(Path(deliver(pinned(request), store, base).folder)) == wanted


def test_a_folder_is_copied_so_that_its_pin_keeps_its_meaning(tmp_path, store, base, contents):
    origin = write_adapter(tmp_path / "sql", hidden=16)
    first, wanted = pinned(request_for(f"file://{origin}")), contents(origin)
    delivered = Path(deliver(first, store, base).folder)
    write_adapter(origin, hidden=16, r=4)
    assert contents(delivered) == wanted
    assert pinned(first.request).id != first.id
    assert deliver(first, tmp_path / "another-pod", base).failure


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ({"use_dora": True}, "makes it DoRA"),
        ({"modules_to_save": ["lm_head"]}, "replaces whole modules"),
        ({"peft_type": "IA3"}, "is not LORA"),
        ({"init_lora_weights": "pissa_niter_4"}, "changes the model's own weights"),
        ({"init_lora_weights": "olora"}, "changes the model's own weights"),
        ({"init_lora_weights": "loftq"}, "changes the model's own weights"),
        ({"lora_alpha": None}, "lacks r, lora_alpha"),
        ({"layers": 0}, "holds no tensors"),
        ({"tensors": {"lm_head.weight": (2, 2)}}, "lm_head.weight is no LoRA matrix"),
        ({"tensors": {"up_proj.lora_A.weight": (8, 2)}}, "no pair of rank 8"),
    ],
)
def test_what_an_engine_would_refuse_or_ignore_is_refused_at_inspection(tmp_path, written, cause):
    with pytest.raises(WeightsError, match=cause) as refused:
        inspect(request_for(f"file://{write_adapter(tmp_path / 'sql', hidden=16, **written)}"))
    assert refused.value.reason is Reason.UNSUPPORTED_ADAPTER


@pytest.mark.parametrize("start", [True, False, "gaussian", "eva"])
def test_a_start_that_leaves_the_model_as_it_is_makes_plain_lora(tmp_path, start):
    assert inspect(request_for(f"file://{write_adapter(tmp_path / 'sql', hidden=16, init_lora_weights=start)}")).lora


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:-9]), "no sound safetensors file"),
        (lambda file: file.rename(file.with_suffix(".bin")), "pickled weights are not loaded"),
        (lambda file: write_adapter(file.parent / "final").with_name("adapter_config.json").unlink(), "add /final"),
    ],
)
def test_files_that_are_no_adapter_say_what_they_are(tmp_path, spoil, cause):
    spoil(write_adapter(tmp_path / "sql", hidden=16) / WEIGHTS)
    with pytest.raises(WeightsError, match=cause):
        inspect(request_for(f"file://{tmp_path}/sql"))


def test_shapes_that_contradict_the_models_are_not_delivered(tmp_path, store, base):
    failure = deliver(pinned(request_for(f"file://{write_adapter(tmp_path / 'sql')}")), store, base).failure
    assert failure.reason == Reason.WRONG_BASE_MODEL
    assert f"q_proj of shape [{HIDDEN}, {HIDDEN}], and the model's is [16, 16]" in failure.message


@pytest.mark.parametrize(
    ("trained_on", "served", "same"),
    [
        ("unsloth/Meta-Llama-3.1-8B-Instruct-bnb-4bit", "meta-llama/Llama-3.1-8B-Instruct", True),
        ("Qwen/Qwen2.5-7B-Instruct", "Qwen/Qwen2.5-7B-Instruct-GPTQ-Int4", True),
        ("Qwen/Qwen2.5-7B", "Qwen/Qwen2.5-7B-Instruct", False),
        ("meta-llama/Llama-3.1-8B", "meta-llama/Meta-Llama-3-8B", False),
    ],
)
def test_a_copy_of_the_base_counts_as_the_base(trained_on, served, same):
    assert names_same_model(trained_on, served) is same


def test_the_fetcher_follows_its_own_pods_config_and_a_rotated_token(hub, tmp_path, base, monkeypatch):
    hub.add("org/sql", write_adapter(tmp_path / "sql", hidden=16))
    sql = pinned(request_for("hf://org/sql", hub.endpoint))
    gone = pin("gone").model_copy(update={"request": request_for("hf://org/gone", hub.endpoint)})
    commit = hub.add("org/private", tmp_path / "sql", token="second-token")
    private = pin("private", commit).model_copy(update={"request": request_for("hf://org/private", hub.endpoint)})
    live, board, secret = tmp_path / "live", tmp_path / "board", tmp_path / "secret"
    for folder in (live, board, secret):
        folder.mkdir()
    monkeypatch.setenv(CREDENTIALS_VARIABLE, str(secret))
    (live / "ours.json").write_text(LiveConfig(adapters=[gone, sql]).dump())
    (live / "other.json").write_text(LiveConfig(adapters=[sql.model_copy(update={"name": "theirs"})]).dump())
    monkeypatch.setenv(TEMPLATE_VARIABLE, "ours")
    with subprocess.Popen([sys.executable, *adapters_command(str(live), str(board), str(base))[1:]]) as fetcher:
        try:
            assert until(lambda: Delivery.read(board, sql.id), 60).folder
            assert until(lambda: Delivery.read(board, gone.id)).failure.reason == Reason.MODEL_NOT_FOUND
            assert not list(board.glob("theirs*"))
            (secret / "HF_TOKEN").write_text("second-token\n")
            (live / "ours.json").write_text(LiveConfig(adapters=[private]).dump())
            assert until(lambda: Delivery.read(board, private.id)).folder
            (live / "ours.json").write_text(LiveConfig().dump())
            until(lambda: not list(board.iterdir()))
            assert fetcher.poll() is None
        finally:
            fetcher.terminate()


def test_a_key_that_leaves_the_secret_is_dropped_and_one_that_was_never_in_it_stays(tmp_path, monkeypatch):
    for name in ("AWS_SESSION_TOKEN", "HF_TOKEN"):
        monkeypatch.setenv(name, "at-the-start")
    credentials = MountedCredentials(tmp_path)
    (tmp_path / "AWS_SESSION_TOKEN").write_text("rotated")
    credentials.refresh()
    assert os.environ["AWS_SESSION_TOKEN"] == "rotated"
    (tmp_path / "AWS_SESSION_TOKEN").unlink()
    credentials.refresh()
    assert (os.environ["AWS_SESSION_TOKEN"], os.environ["HF_TOKEN"]) == ("", "at-the-start")
