import json

from testbed.hub import Hub
from testbed.lora import write_adapter
from tests.support.background import until
from tests.support.manifests import manifest
from tests.support.serve import Serve


def test_serve_follows_the_manifest_and_keeps_what_works(tmp_path, weights, scripted_python):
    def naming(*folders):
        adapters = [{"name": "sql", "uri": f"file://{folder}"} for folder in folders]
        return manifest(model={"uri": f"file://{weights}"}, warmup={"builtin": False}, adapters=adapters)

    def said():
        reply = serve.http.post("/v1/completions", json={"model": "sql", "prompt": "Hi", "max_tokens": 1})
        return reply.json()["choices"][0]["text"] if reply.is_success else reply.status_code

    folder = write_adapter(tmp_path / "sql", scripted={"says": "old"})
    with Serve(tmp_path, naming(folder), "--engine-python", scripted_python, "--cache-dir", tmp_path / "kept") as serve:
        serve.ready()
        assert said() == "old"
        serve.write(naming(write_adapter(folder, scripted={"says": "trained further"})))
        until(lambda: said() != "old")
        assert said() == "trained further"
        serve.write(naming(write_adapter(tmp_path / "large", r=17)))
        serve.hear(r"adapters\[sql\]: its rank is 17, and the engine takes up to 16")
        assert said() == "trained further"
        serve.write(naming())
        until(lambda: said() == 404)
        assert serve.said.count("engine pid") == 1


def test_fetch_stores_an_adapter_from_the_mirror_in_the_models_variables(tmp_path, weights, textgen):
    with Hub() as hub:
        hub.add("org/sql", write_adapter(tmp_path / "sql"))
        model = {"uri": f"file://{weights}", "env": [{"name": "HF_ENDPOINT", "value": hub.endpoint}]}
        adapters = [{"name": "sql", "uri": "hf://org/sql"}]
        done = textgen("fetch", "--cache-dir", tmp_path / "kept", model=model, adapters=adapters)
    assert list(tmp_path.glob("kept/**/adapter_model.safetensors")), done.stderr


def test_plan_sizes_the_engine_for_the_adapters_and_refuses_one_by_name(tmp_path, weights, textgen):
    config = json.loads((weights / "config.json").read_text()) | {"hidden_size": 16, "num_hidden_layers": 2}
    (weights / "config.json").write_text(json.dumps(config))

    def plan(**written):
        adapters = [{"name": "sql", "uri": f"file://{write_adapter(tmp_path / 'sql', **written)}"}]
        return textgen("plan", "--json", model={"uri": f"file://{weights}"}, adapters=adapters)

    planned = json.loads(plan(hidden=16, r=17).stdout)
    assert "--max-lora-rank=32" in planned["engine"]["args"]
    assert planned["fit"]["adapterBytes"] > 0
    refused = plan(hidden=32)
    assert refused.returncode == 1
    assert "spec.adapters[sql]" in refused.stderr
    assert "a hidden size of 32, and the model's is 16" in refused.stderr
