"""Adapters are pinned one by one, reach running pods, and have a status each."""

import json

import pytest

from tests.support.adapter_simulation import DOES_NOT_LOAD, AdapterSimulation
from tests.support.simulation import MISSING_MODEL
from textgen_operator.kube import names
from textgen_operator.kube.objects import named
from textgen_runtime.models.lora import Lora
from textgen_runtime.protocol.adapters import CREDENTIALS, CREDENTIALS_VARIABLE
from textgen_runtime.protocol.weights import Failure, Reason

SQL, CHAT = {"name": "sql", "uri": "hf://org/sql"}, {"name": "chat", "uri": "hf://org/chat"}


@pytest.fixture
def cluster():
    cluster = AdapterSimulation()
    apply(cluster, SQL)
    return cluster


def apply(cluster, *adapters, reason="Serving", **sections):
    cluster.write(adapters=list(adapters), **sections)
    cluster.until(reason)
    cluster.run(30)
    assert cluster.condition().reason == reason
    assert reason != "Serving" or cluster.reconcile().idle


def states(cluster):
    return {each.name: each.reason or each.state for each in cluster.status.adapters or ()}


def commits(cluster):
    live = cluster.live_of(cluster.ready[0])
    return [(pin.name, pin.commit) for pin in (*live.adapters, *live.fallback_adapters)]


def container(cluster, name):
    return named(cluster.deployment["template"]["spec"]["containers"], name)


def add_claim(cluster, name, mode="ReadWriteMany"):
    spec = {"accessModes": [mode]}
    cluster.add({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec})


def test_adding_replacing_and_removing_keep_the_pod_and_the_other_pins(cluster):
    cluster.branch = 2
    apply(cluster, SQL, CHAT)
    assert commits(cluster) == [("sql", "commit-1"), ("chat", "commit-2")]
    assert states(cluster) == {"sql": "Ready", "chat": "Ready"}
    apply(cluster, SQL | {"revision": "v2"})
    assert commits(cluster) == [("sql", "v2")]
    apply(cluster, SQL)
    assert commits(cluster) == [("sql", "commit-1")], "an earlier spec gets the commit that it had"
    apply(cluster)
    assert (commits(cluster), cluster.status.adapters) == ([], None)
    assert [pod.name for pod in cluster.servers] == ["pod-1"]
    assert len(cluster.inspected) == 3


def test_only_a_larger_rank_replaces_the_pods(cluster):
    cluster.loras[CHAT["uri"]] = Lora(rank=40)
    apply(cluster, SQL, CHAT)
    assert "--max-lora-rank=64" in container(cluster, names.ENGINE)["command"]
    apply(cluster, SQL)
    assert ([pod.name for pod in cluster.servers], cluster.given_up) == (["pod-2"], [])


def test_the_first_adapter_replaces_the_pods_once_unless_it_is_refused():
    cluster = AdapterSimulation()
    cluster.until("Serving")
    apply(cluster, SQL | {"uri": MISSING_MODEL}, reason="AdapterFailed")
    assert [pod.name for pod in cluster.servers] == ["pod-1"]
    apply(cluster, SQL, CHAT)
    assert [pod.name for pod in cluster.servers] == ["pod-2"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"uri": MISSING_MODEL}, "ModelNotFound"),
        ({"uri": "hf://org/for-llama"}, "WrongBaseModel"),
        ({"uri": "pvc://absent/sql"}, "ClaimNotFound"),
        ({"revision": DOES_NOT_LOAD}, "LoadFailed"),
    ],
)
def test_bad_new_weights_leave_the_old_answering_and_hold_up_nothing(cluster, change, reason):
    cluster.loras["hf://org/for-llama"] = Lora(rank=64, base="meta-llama/Llama-3.1-8B")
    apply(cluster, SQL | change, CHAT, reason="AdapterFailed", generation={"defaults": {"maxTokens": 7}})
    assert states(cluster) == {"sql": reason, "chat": "Ready"}
    assert "the adapter sql failed" in cluster.status.message
    assert cluster.status.adapters[0].message.endswith("its earlier weights go on answering")
    assert ("sql", "commit-1") in commits(cluster)
    assert cluster.live_of(cluster.ready[0]).generation.defaults.max_tokens == 7
    assert [pod.name for pod in cluster.servers] == ["pod-1"]


def test_a_group_gets_no_claim_that_one_node_holds(world):
    add_claim(world, "tuned", "ReadWriteOnce")
    world.deploy(accelerator={"nodes": 2}, adapters=[SQL | {"uri": "pvc://tuned/sql"}])
    assert states(world) == {"sql": "ClaimNotShared"}
    assert "tuned" not in json.dumps(world.deployment)


def test_a_stopped_service_comes_back_with_its_pins(cluster):
    apply(cluster, SQL, reason="ScaledToZero", replicas=0)
    cluster.branch = 2
    apply(cluster, SQL)
    assert commits(cluster) == [("sql", "commit-1")]


def test_an_outage_of_the_hub_is_no_failure_at_first(cluster):
    cluster.source_failure = Failure.of(Reason.HUB_UNREACHABLE, "the hub does not answer")
    cluster.write(adapters=[SQL, CHAT | {"revision": "v2"}])
    cluster.until("LoadingAdapters")
    assert "the adapter chat is on its way: the hub does not answer" in cluster.status.message
    cluster.source_failure = None
    cluster.until("Serving")


def test_another_base_is_served_when_the_spec_says_so(cluster):
    cluster.loras[CHAT["uri"]] = Lora(rank=8, base="org/its-parent")
    apply(cluster, CHAT | {"allowOtherBase": True})
    assert states(cluster) == {"chat": "Ready"}


def test_only_the_fetcher_has_the_credentials_and_writes_the_files():
    cluster = AdapterSimulation()
    apply(cluster, SQL, model={"uri": "hf://org/base", "credentialsSecretRef": {"name": "hub-token"}})
    for name in (names.ENGINE, names.RUNTIME, names.FETCH_ADAPTERS):
        each, is_fetcher = container(cluster, name), name == names.FETCH_ADAPTERS
        assert ("hub-token" in json.dumps(each)) is is_fetcher
        assert any("pull" in mount["name"] for mount in each["volumeMounts"]) is is_fetcher
        assert named(each["volumeMounts"], "adapters").get("readOnly", False) is not is_fetcher


def test_the_fetcher_alone_mounts_the_tokens_that_model_env_does_not_override(world):
    env = [{"name": "HF_TOKEN", "value": "fixed"}]
    world.deploy(model={"uri": "hf://org/base", "credentialsSecretRef": {"name": "hub"}, "env": env}, adapters=[])
    secret = named(world.deployment["template"]["spec"]["volumes"], "adapter-credentials")["secret"]
    assert (secret["secretName"], secret["optional"]) == ("hub", True)
    assert {item["key"] for item in secret["items"]} == set(CREDENTIALS) - {"HF_TOKEN"}
    fetcher = container(world, names.FETCH_ADAPTERS)
    path = named(fetcher["volumeMounts"], "adapter-credentials")["mountPath"]
    assert named(fetcher["env"], CREDENTIALS_VARIABLE)["value"] == path
    assert "adapter-credentials" not in json.dumps([container(world, names.ENGINE), container(world, names.RUNTIME)])


def test_sglang_and_its_front_share_a_key_for_loading(world):
    world.deploy(engine={"name": "sglang"}, accelerator={"type": "nvidia"}, adapters=[])
    of_engine, of_front = (
        named(container(world, name)["env"], "SGLANG_ADMIN_API_KEY") for name in (names.ENGINE, names.RUNTIME)
    )
    assert of_engine == of_front != {}


def test_a_claim_is_mounted_once_and_read_again_at_a_restart(cluster):
    add_claim(cluster, "tuned")
    first, second = ({"name": name, "uri": f"pvc://tuned/{name}"} for name in ("sql", "chat"))
    apply(cluster, first)
    apply(cluster, first, second)
    assert [pod.name for pod in cluster.servers] == ["pod-2"]
    cluster.branch = 2
    apply(cluster, first, annotations={names.RESTART: "1"})
    assert commits(cluster) == [("sql", "commit-2")]


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"adapters": [SQL | {"name": "smol"}]}, "smol is the model's own name"),
        ({"adapters": [SQL | {"uri": "file:///tmp/sql"}]}, "spec.adapters[sql].uri"),
        (
            {"adapters": [], "accelerator": {"type": "nvidia", "count": 2}, "engine": {"parallelism": {"data": 2}}},
            "with engine.parallelism.data above 1",
        ),
        ({"adapters": [], "engine": {"name": "sglang", "extraArgs": ["--admin-api-key=k"]}}, "an admin key of its own"),
        ({"engine": {"extraArgs": ["--enable-lora"]}}, "list the adapters in spec.adapters"),
        ({"engine": {"name": "sglang", "extraArgs": ["--lora-paths", "a=b"]}}, "list the adapters in spec.adapters"),
    ],
)
def test_a_spec_that_cannot_work_names_the_field(world, sections, cause):
    world.deploy(**sections)
    assert (world.condition().reason, cause in world.status.message) == ("InvalidSpec", True), world.status.message
