import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from testbed.hub import Hub
from tests.support.scripted_engine import ScriptedEngine
from tests.support.serve import TEXTGEN, Serve
from tests.support.stand_in_service import StandInService
from textgen_cli import cache, machine, manifest, model_files, running_engine
from textgen_cli.console import UserError
from textgen_crds.manifest import parse
from textgen_runtime.protocol.weights import ModelRequest, store_folder


@pytest.fixture
def env(weights, tmp_path):
    """An environment with a store of its own, whose hub has org/name and org/other."""
    with Hub(host="127.0.0.1") as hub:
        hub.add("org/name", weights)
        hub.add("org/other", weights)
        yield {**os.environ, "HF_ENDPOINT": hub.endpoint, "XDG_CACHE_HOME": str(tmp_path / "caches")}


def textgen(*arguments, env=None):
    return subprocess.run([TEXTGEN, *arguments], capture_output=True, text=True, env=env, timeout=100)


def test_a_model_is_served_by_its_name_and_cannot_be_removed_meanwhile(env, scripted_python, tmp_path):
    def stored():
        return {each["uri"]: each for each in json.loads(textgen("cache", "list", "--json", env=env).stdout)["models"]}

    flags = ("--engine=vllm", "--accelerator=cpu")
    other = textgen("fetch", "org/other", *flags, env=env).stdout.strip()
    with Serve(tmp_path, None, "org/name", *flags, "--engine-python", scripted_python, env=env) as serve:
        reply = serve.ready().http.post("/v1/completions", json={"model": "org/name", "prompt": "Hi", "max_tokens": 1})
        assert reply.json()["choices"][0]["text"] == " word"
        before = stored()
        assert (before["hf://org/name"]["inUse"], before["hf://org/other"]["folder"]) == (True, other)
        refused = textgen("cache", "remove", "org/name", "hf://org/other", env=env)
        assert (refused.returncode, "hf://org/name is in use" in refused.stderr) == (1, True)
        assert "Removed hf://org/other" in refused.stderr
    folder = Path(before["hf://org/name"]["folder"])
    assert ((folder / "model.safetensors").exists(), Path(other).exists()) == (True, False)
    _, row = textgen("cache", "list", env=env).stdout.splitlines()
    mistyped = textgen("cache", "remove", row.split()[0], "org/nam", env=env)
    assert ("there is no model 'org/nam'" in mistyped.stderr, folder.exists()) == (True, True)
    assert (textgen("cache", "remove", row.split()[0], env=env).returncode, folder.exists()) == (0, False)


def test_a_model_that_is_served_through_a_link_is_in_use(env, tmp_path):
    (link := tmp_path / "a%20link").symlink_to(textgen("fetch", "org/name", env=env).stdout.strip())
    service = manifest.for_model(f"file://{link}".replace("%", "%25"), "vllm", "cpu")
    with model_files.in_use(service, tmp_path / "other"):
        assert "is in use" in textgen("cache", "remove", "org/name", env=env).stderr


def test_an_unfinished_download_is_removed_by_its_models_name(tmp_path):
    (partial := tmp_path / ".partial" / store_folder(ModelRequest(uri="hf://org/name"), "0" * 40)).mkdir(parents=True)
    cache.remove(["org/name"], tmp_path)
    assert not partial.exists()


def test_a_folder_may_have_a_percent_sign_in_its_name(weights):
    assert model_files.inspect(manifest.for_model(str(weights.rename(weights.with_name("a%20b"))), "vllm")).weight_bytes


def test_an_engine_that_serves_another_model_is_refused(monkeypatch, capsys):
    def engine_with(**card):
        monkeypatch.setattr(running_engine, "_first_card", lambda url: running_engine._Card(owned_by="vllm", **card))
        return running_engine.service_at("http://127.0.0.1:1", "org/large", None, None)

    with pytest.raises(UserError, match="the engine serves org/small, not org/large"):
        engine_with(id="chat", root="org/small")
    assert (engine_with(id="/models/Large").spec.model.served_name, capsys.readouterr().err) == ("org/large", "")
    engine_with(id="chat")
    assert "calls its model chat" in capsys.readouterr().err


def test_plan_takes_a_model_and_its_devices(env):
    done = textgen(
        "plan", "org/name", "--engine=sglang", "--accelerator=nvidia", "--device-memory=24Gi", "--json", env=env
    )
    plan = json.loads(done.stdout)
    assert (plan["model"]["uri"], plan["fit"]["deviceBytes"]) == ("hf://org/name", 24 * 2**30)
    assert "sglang" in plan["images"][0]


def test_init_prints_only_what_was_said():
    done = textgen("init", "Qwen/Qwen3-8B", "--accelerator", "nvidia:2")
    document = yaml.safe_load(done.stdout)
    assert (parse(document).metadata.name, document["kind"], done.stderr) == ("qwen3-8b", "TextGenService", "")
    assert document["spec"] == {
        "model": {"uri": "hf://Qwen/Qwen3-8B", "servedName": "Qwen/Qwen3-8B"},
        "accelerator": {"type": "nvidia", "count": 2},
    }


def test_init_says_what_a_cluster_would_lack(weights, capsys):
    assert f"uri: file://{weights}" in manifest.for_cluster(manifest.for_model(str(weights)))
    assert "pods cannot read" in capsys.readouterr().err


def test_a_running_engine_says_what_it_is_and_serves(tmp_path):
    with ScriptedEngine("sglang") as engine, Serve(tmp_path, None, "--engine-url", engine.url) as serve:
        assert [model.id for model in serve.ready().openai.models.list()] == ["inner"]
        assert f"Waiting for sglang at {engine.url}" in serve.said


def test_a_server_that_is_no_engine_is_named():
    with StandInService() as other:
        with pytest.raises(UserError, match="calls itself '', and textgen fronts vllm, sglang"):
            running_engine.service_at(other.url, None, None, None)
        with pytest.raises(UserError, match=r"lists no model \(HTTP 404\).*without /v1"):
            running_engine.service_at(f"{other.url}/v1", None, None, None)
    with pytest.raises(UserError, match="nothing is listening there"):
        running_engine.service_at(other.url, None, None, None)
    assert running_engine.service_at(other.url, "org/name", "sglang", None).spec.engine.name == "sglang"


@pytest.mark.parametrize(
    ("installed", "accelerator", "engine"),
    [
        (["transformers", "sglang"], "nvidia", "sglang"),
        (["transformers", "mindformers"], "nvidia", "transformers"),
        ([], "cpu", "transformers"),
        ([], "amd", "vllm"),
    ],
)
def test_the_engine_is_one_that_is_installed_and_runs_there(installed, accelerator, engine, tmp_path, monkeypatch):
    for name in installed:
        (tmp_path / f"{name}.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert machine.engine(Path(sys.executable), accelerator) == engine


@pytest.mark.parametrize(
    ("source", "engine", "error"),
    [
        ("examples/typo.yaml", None, "cannot read examples/typo.yaml"),
        (__file__, "vllm", "is a manifest.*leave out --engine"),
        ("qwen", None, "there is no file or folder 'qwen'"),
        ("org/name@v2", None, "write hf://org/name, and model.revision: v2"),
    ],
    ids=["typo", "flag beside a file", "half a name", "revision"],
)
def test_a_manifest_is_told_from_a_model(source, engine, error):
    with pytest.raises(UserError, match=error):
        manifest.given(source, engine, None)


@pytest.mark.parametrize(
    ("model", "uri", "name"),
    [
        ("Qwen/Qwen2.5-7B-Instruct", "hf://Qwen/Qwen2.5-7B-Instruct", "qwen2-5-7b-instruct"),
        ("s3://bucket/7b/", "s3://bucket/7b/", "model-7b"),
        ("file:///模型", "file:///模型", "model"),
        (f"org/{'a' * 39}_b", f"hf://org/{'a' * 39}_b", "a" * 39),
    ],
)
def test_a_model_names_its_service(model, uri, name):
    service = manifest.for_model(model, "sglang", "nvidia:2")
    assert (service.spec.model.uri, service.metadata.name) == (uri, name)
    assert (service.spec.engine.name, service.spec.accelerator.type, service.spec.accelerator.count) == (
        "sglang",
        "nvidia",
        2,
    )


@pytest.mark.parametrize(
    ("given", "error"),
    [
        (["https://huggingface.co/org/name"], "is not a model URI: write hf://org/name"),
        (["org/name", "llama"], "^--engine should be 'vllm', .* not 'llama'"),
        (["org/name", None, "gpu"], "^--accelerator should be 'nvidia', .* not 'gpu'"),
        (["org/name", None, "nvidia:0"], "^--accelerator: the count should be"),
        (["org/name", None, "nvidia:two"], "as in nvidia:2"),
        (["org/name", "mindformers", "nvidia"], "mindformers runs on ascend and cpu only"),
    ],
)
def test_a_mistake_names_its_flag(given, error):
    with pytest.raises(UserError, match=error):
        manifest.for_model(*given)
