import contextlib
from functools import partial

import openai
import pytest

from testbed import model as weights
from testbed.kube import eventually, kill_container
from testbed.lora import write_adapter
from tests.support.fine_tunes import fine_tunes, greedy_text
from tests.support.load import no_request_fails
from tests.support.manifests import manifest


def _states(status):
    return {each["name"]: each.get("reason", each["state"]) for each in status.get("adapters", [])}


def _change(space, adapters, states):
    space.patch("smol", adapters=adapters)
    eventually(lambda: space.status("smol"), lambda now: now and _states(now) == states)


@pytest.mark.parametrize("nodes", [1, pytest.param(2, marks=pytest.mark.matrix)])
def test_adapters_come_and_go_under_load_and_outlive_the_engine(space, hub, serve, tmp_path, nodes):
    def publish(word, **config):
        folder = write_adapter(tmp_path / word, base_model_name_or_path="org/first", scripted={"says": word}, **config)
        return hub.add("org/sql", folder, revision=word, token="hub-token")

    def said():
        messages = [{"role": "user", "content": "Hi"}]
        return client.chat.completions.create(model="sql", messages=messages, max_tokens=1).choices[0].message.content

    def said_if_reached():
        with contextlib.suppress(openai.APIConnectionError):  # kube-proxy may hear of the restart only afterwards.
            return said()
        return None

    commits = {word: publish(word) for word in ("old", "new")}
    publish("dora", use_dora=True)
    sql = {"name": "sql", "uri": "hf://org/sql"}
    space.set_secret("hub", HF_TOKEN="hub-token")
    model = {"credentialsSecretRef": {"name": "hub"}}
    serve(space, model=model, accelerator={"nodes": nodes}, adapters=[sql | {"revision": "old"}])
    (pod,) = space.serving_pods("smol", 1)
    assert space.status("smol")["adapters"][0]["commit"] == commits["old"]

    with space.api_url("smol") as url, openai.OpenAI(base_url=url, api_key="-", max_retries=0) as client:
        assert said() == "old"
        lives = space.lives("smol")
        with no_request_fails(space):
            adapters = [sql | {"revision": "new"}, sql | {"name": "bad", "revision": "dora"}]
            _change(space, adapters, {"sql": "Ready", "bad": "UnsupportedAdapter"})
            assert "the adapter bad failed" in space.wait_for("smol", "AdapterFailed")["message"]
            assert (said(), [each.id for each in client.models.list()]) == ("new", ["smol", "sql"])
        assert space.lives("smol") == lives

        kill_container(pod, "engine")
        eventually(lambda: space.lives("smol"), lives.__ne__)
        eventually(lambda: space.status("smol")["adapters"][0]["readyReplicas"])
    with space.api_url("smol") as url, openai.OpenAI(base_url=url, api_key="-") as client:
        assert eventually(said_if_reached) == "new"


@pytest.mark.matrix
def test_a_rotated_token_fetches_an_adapter_with_no_restart(space, hub, serve, tmp_path):
    folder = write_adapter(tmp_path / "sql", base_model_name_or_path="org/first")
    hub.add("org/sql", folder, token="second-token")
    space.set_secret("hub", HF_TOKEN="first-token")
    serve(space, model={"credentialsSecretRef": {"name": "hub"}}, adapters=[])
    space.serving_pods("smol", 1)
    lives = space.lives("smol")
    space.set_secret("hub", HF_TOKEN="second-token")
    _change(space, [{"name": "sql", "uri": "hf://org/sql"}], {"sql": "Ready"})
    assert space.lives("smol") == lives


@pytest.mark.matrix
@pytest.mark.alone
def test_real_vllm_writes_what_peft_does_and_never_restarts(space, hub):
    tuned = fine_tunes()
    for revision, folder in zip(("v1", "v2"), tuned.folders, strict=True):
        hub.add("org/story", folder, revision=revision)
    hub.add(weights.REPO, weights.folder())
    # Under steady load it would take every core, and leave the control plane none.
    env = [{"name": "VLLM_CPU_OMP_THREADS_BIND", "value": "nobind"}, {"name": "OMP_NUM_THREADS", "value": "1"}]
    engine = {"dtype": "float32", "env": env, "resources": {"requests": {"cpu": "100m"}}}
    space.apply(manifest(model={"endpoint": hub.endpoint}, engine=engine, adapters=[]))
    space.serving_pods("smol", 1, within=600)
    lives = space.lives("smol")

    with (
        space.api_url("smol") as url,
        openai.OpenAI(base_url=url, api_key="-", max_retries=0) as client,
        no_request_fails(space, clients=1, scripted=False),
    ):
        text = partial(greedy_text, client)
        assert text("smol") == tuned.base_text
        for revision, expected in zip(("v1", "v2"), tuned.texts, strict=True):
            _change(space, [{"name": "story", "uri": "hf://org/story", "revision": revision}], {"story": "Ready"})
            assert text("story") == expected
        _change(space, [], {})
        eventually(lambda: [each.id for each in client.models.list()] == ["smol"])
        assert text("smol") == tuned.base_text
    assert space.lives("smol") == lives
    assert set(lives.values()) == {0}
