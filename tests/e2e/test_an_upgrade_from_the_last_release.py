import shutil
from pathlib import Path

import pytest

from testbed import model as weights
from testbed import released
from testbed.kube import condition, eventually
from tests.support import light
from tests.support.load import no_request_fails
from tests.support.manifests import manifest

KEY = "a-key"


@pytest.fixture
def old_operator(test_cluster):
    with test_cluster.operator(f"--set=image.tag={released.VERSION}", checkout=released.checkout()) as installed:
        yield installed


@pytest.fixture
def space(test_cluster, old_operator):
    with test_cluster.namespace() as fresh:
        fresh.offer_volume(folder := Path("/run", fresh.name), "ReadWriteOnce")
        yield fresh
    shutil.rmtree(folder, ignore_errors=True)


@pytest.mark.before_the_shared_operator
@pytest.mark.matrix
@pytest.mark.alone
def test_a_service_that_is_exposed_with_no_keys_goes_on_and_says_so(old_operator, space, serve):
    serve(space, service={"type": "NodePort"})
    space.serving_pods("smol", 1)
    lives, ports = space.lives("smol"), space.get("services", "smol")["spec"]["ports"]
    with no_request_fails(space):
        old_operator.upgrade("--set=replicaCount=2", "--set=fixedIds=false")
        status = eventually(lambda: space.status("smol"), lambda now: now.get("history"))
    assert (status["phase"], condition(status, "Unprotected")["status"]) == ("Ready", "True")
    assert (space.lives("smol"), space.get("services", "smol")["spec"]["ports"]) == (lives, ports)


@pytest.mark.before_the_shared_operator
@pytest.mark.parametrize("engine", ["scripted", pytest.param("vllm", marks=pytest.mark.matrix)])
@pytest.mark.alone
def test_no_pod_restarts_and_the_next_change_rolls_out(old_operator, space, hub, serve, tmp_path, engine):
    sections = {
        "auth": {"apiKeysSecretRef": {"name": "keys"}},
        "storage": {"type": "Volume", "storageClassName": space.name},
        "generation": {"presets": [{"name": "terse", "maxTokens": 9}]},
    }
    space.set_secret("keys", one=KEY)
    if engine == "scripted":
        serve(space, **sections)
    else:
        hub.add(light.MODELS[0], weights.folder())
        model = {"uri": f"hf://{light.MODELS[0]}", "endpoint": hub.endpoint}
        space.apply(manifest(model=model, engine={"resources": {"requests": {"cpu": "100m"}}}, **sections))
    space.serving_pods("smol", 1, within=600)
    before, lives = space.status("smol"), space.lives("smol")
    commit, downloaded = before["resolved"]["revision"], hub.flow.bytes_served
    assert ("history" in before, before["resolved"]["runtimeImage"]) == (False, f"textgen:{released.VERSION}")
    assert hub.add(light.MODELS[0], light.write_model(tmp_path)) != commit

    with no_request_fails(space, key=KEY, scripted=engine == "scripted"):
        old_operator.upgrade()
        status = eventually(lambda: space.status("smol"), lambda now: now.get("history"))
        assert (status["phase"], status["history"]) == ("Ready", [{"number": 1, "commit": commit, "state": "Serving"}])
        space.patch("smol", generation={"presets": [{"name": "terse", "maxTokens": 5}]})
        second = {"number": 2, "commit": commit, "state": "Serving"}
        eventually(lambda: space.wait_for("smol", "Serving")["history"][-1], second.__eq__)
        assert space.lives("smol") == lives

        space.patch("smol", engine={"maxModelLen": 1024})
        space.serving_pods("smol", 1, within=600)
    after = space.status("smol")["resolved"]
    assert space.lives("smol").keys().isdisjoint(lives)
    assert after["revision"] == commit
    assert hub.flow.bytes_served - downloaded < after["weightBytes"] / 10  # Only its settings are read, for a profile.
    assert after["runtimeImage"] != before["resolved"]["runtimeImage"]
