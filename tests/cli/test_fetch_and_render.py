from pathlib import Path

import yaml

from testbed.hub import Hub


def test_fetch_prints_only_the_folder_on_stdout(textgen, weights, tmp_path):
    with Hub(host="127.0.0.1") as hub:
        hub.add("org/name", weights)
        done = textgen(
            "fetch", "--cache-dir", tmp_path / "store", model={"uri": "hf://org/name", "endpoint": hub.endpoint}
        )
        missing = textgen(
            "fetch", "--cache-dir", tmp_path / "store", model={"uri": "hf://org/typo", "endpoint": hub.endpoint}
        )
    assert Path(done.stdout.strip(), "model.safetensors").read_bytes() == (weights / "model.safetensors").read_bytes()
    assert (missing.returncode, missing.stdout) == (1, "")
    assert "org/typo" in missing.stderr
    assert "Traceback" not in missing.stderr


def test_render_prints_the_objects(textgen):
    kinds = {document["kind"] for document in yaml.safe_load_all(textgen("render").stdout)}
    assert {"Deployment", "Service", "ConfigMap"} <= kinds


def test_render_names_the_field_of_a_bad_manifest(textgen):
    done = textgen("render", replicas=-1)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("textgen: ")
    assert "spec.replicas" in done.stderr


def test_fetch_refuses_a_model_that_cannot_serve_in_one_line(textgen, weights, tmp_path):
    (weights / "tokenizer.json").unlink()
    with Hub(host="127.0.0.1") as hub:
        hub.add("org/name", weights)
        done = textgen("fetch", "--cache-dir", tmp_path / "s", model={"uri": "hf://org/name", "endpoint": hub.endpoint})
    assert (done.returncode, done.stderr.count("\n"), "no tokenizer" in done.stderr) == (1, 1, True), done.stderr
