"""The released code writes, and today's reads."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from testbed import cache, released
from testbed.errors import SetupError
from testbed.hub import Hub
from tests.support.background import until
from tests.support.batch import (
    assert_each_row_once,
    batch,
    batch_here,
    checkpointed,
    command,
    echoing_service,
    holding,
    numbered,
    records,
)
from tests.support.manifests import manifest
from tests.support.serve import TEXTGEN
from tests.support.sources import ModelScopeHub
from textgen_runtime import weights
from textgen_runtime.protocol.weights import ModelRequest

MODEL = {
    "config.json": json.dumps({"model_type": "llama", "architectures": ["LlamaForCausalLM"]}).encode(),
    "tokenizer.json": b"{}",
    "model.safetensors": (2).to_bytes(8, "little") + b"{}",
}


def test_its_store_opens_with_no_download(old, tmp_path):
    origin, store, file = tmp_path / "origin", tmp_path / "store", tmp_path / "service.yaml"
    origin.mkdir()
    for name, content in MODEL.items():
        (origin / name).write_bytes(content)

    def fetch(environment=None):
        argv = [TEXTGEN, "fetch", file, "--cache-dir", store]
        return Path(subprocess.check_output(argv, env=environment, text=True).strip())

    with Hub() as hub:
        commit = hub.add("org/name", origin)
        model = {"uri": "hf://org/name", "endpoint": hub.endpoint}
        file.write_text(yaml.safe_dump(manifest(model=model)))
        folder = fetch(old)
        assert any("model.safetensors" in request for request in hub.requests)
        hub.requests.clear()
        pinned = weights.fetch(ModelRequest(**model), store, revision=commit)  # as a pod does
        assert (pinned.folder, hub.requests) == (folder, [])
        hub.outage = 503
        assert fetch() == folder
    assert {name: (folder / name).read_bytes() for name in MODEL} == MODEL


def test_a_revision_that_it_took_from_a_listing_still_names_those_files(old, tmp_path):
    origin, store, file = tmp_path / "origin", tmp_path / "store", tmp_path / "service.yaml"
    origin.mkdir()
    for name, content in (MODEL | {"pytorch_model.bin": b"not served, but in its digest"}).items():
        (origin / name).write_bytes(content)
    with ModelScopeHub() as hub:
        hub.add("org/name", origin)
        hub.keeps_history = True
        model = {"uri": "modelscope://org/name", "endpoint": hub.endpoint}
        file.write_text(yaml.safe_dump(manifest(model=model)))
        folder = Path(
            subprocess.check_output([TEXTGEN, "fetch", file, "--cache-dir", store], env=old, text=True).strip()
        )
        (origin / "checkpoint-500").mkdir()
        (origin / "checkpoint-500/optimizer.bin").write_bytes(b"later")
        hub.add("org/name", origin)

        stored = weights.fetch(ModelRequest(**model), store)
        on_a_new_node = weights.fetch(ModelRequest(**model), tmp_path / "empty", revision=stored.inspection.revision)

    assert (stored.folder, on_a_new_node.folder.name) == (folder, folder.name)


def test_its_killed_batch_resumes_with_each_row_once(old, tmp_path):
    source, output = numbered(tmp_path / "in.csv", 60), tmp_path / "out.jsonl"
    with echoing_service(tmp_path / "service") as service:
        gate = holding(service, "row 30")
        service.engine.requests.clear()
        with subprocess.Popen(command(service.url, source, output), env=old) as process:
            try:
                until(lambda: checkpointed(output) == 30 and len(service.engine.requests) == 60)
            finally:
                process.kill()
        gate.open()
        service.engine.requests.clear()
        assert batch(service.url, source, output).returncode == 0
        assert len(service.engine.requests) == 30
    assert_each_row_once(output, 60)


def test_its_batch_of_a_file_in_gb18030_resumes_once_the_encoding_is_named(old, tmp_path):
    source, output = tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_text("id,prompt\n007,太好看了\n008,\n009,浪费时间\n", encoding="gb18030")
    with echoing_service(tmp_path / "service") as service:
        gate, flags = holding(service, "浪费时间"), [source, "-o", output, "--url", service.url]
        with subprocess.Popen(command(service.url, source, output), env=old) as process:
            try:
                until(lambda: checkpointed(output) == 2)
            finally:
                process.kill()
        gate.open()
        assert "--encoding, such as gb18030" in batch_here(*flags)[1]
        assert "the encoding has changed" in batch_here(*flags, "--encoding=latin-1")[1]
        status, said = batch_here(*flags, "--encoding=gb18030")
    assert (status, "1 failed" in said, "without the first 2 rows" in said) == (3, True, True)
    assert [(row["id"], row["text"]) for row in records(output)] == [
        ("007", "太好看了"),
        ("008", ""),
        ("009", "浪费时间"),
    ]


def test_a_history_without_the_release_is_explained(tmp_path, monkeypatch):
    subprocess.run(["git", "init", "--quiet", tmp_path / "clone"], check=True)
    monkeypatch.setattr(cache, "CHECKOUT", tmp_path / "clone")
    monkeypatch.setenv("TEXTGEN_TESTBED", str(tmp_path / "cache"))
    with pytest.raises(SetupError, match=r"lacks release 0\.1\.0.*git fetch --unshallow"):
        released.checkout()
