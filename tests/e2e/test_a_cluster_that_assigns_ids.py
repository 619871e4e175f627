"""OpenShift's `restricted-v2`, as two admission policies: one assigns a namespace's ids, and one refuses all others."""

import contextlib
import shutil
from pathlib import Path

import httpx
import pytest
import yaml

from testbed.kube import eventually
from tests.support.manifests import manifest

pytestmark = pytest.mark.alone

UID = 1000770000
POLICIES = (Path(__file__).parent / "assigned_ids.yaml").read_text()


def confine(space):
    space.kubectl("label", "namespace", space.name, "assigns-ids=true")
    pod = {"containers": [{"name": "any", "image": "any"}], "securityContext": {"runAsUser": 65532}}
    probe = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe"}, "spec": pod}
    pod["securityContext"] |= {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    pod["containers"][0]["securityContext"] = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    eventually(
        lambda: space.try_kubectl("create", "--dry-run=server", "--filename=-", document=probe).stderr,
        lambda said: "security context constraint" in said,
    )


def ids(space, pod, container):
    script = "import os; print(os.getuid(), os.getgid())"
    said = space.kubectl("exec", pod["metadata"]["name"], f"--container={container}", "--", "python3", "-c", script)
    return tuple(map(int, said.split()))


@pytest.fixture(scope="module")
def openshift(cluster, operator):
    """The chart is given no value: it goes by the API group that only OpenShift has."""
    if not cluster.target.is_test_cluster:
        pytest.skip("needs MutatingAdmissionPolicy, which the test cluster switches on")
    policies = {"apiVersion": "v1", "kind": "List", "items": list(yaml.safe_load_all(POLICIES))}

    def has_group():
        return "security.openshift.io/" in operator.home.try_kubectl("api-versions").stdout

    with contextlib.ExitStack() as undo:
        undo.callback(operator.upgrade)
        undo.callback(eventually, lambda: not has_group())
        operator.home.apply(policies)
        undo.callback(operator.home.kubectl, "delete", "--filename=-", document=policies)
        eventually(has_group)
        confine(operator.home)
        undo.callback(operator.home.kubectl, "label", "namespace", operator.home.name, "assigns-ids-")
        yield operator.upgrade()


@pytest.fixture
def space(openshift, space):
    confine(space)
    space.offer_volume(folder := Path("/run", space.name), "ReadWriteMany")
    yield space
    shutil.rmtree(folder, ignore_errors=True)


def test_the_operator_its_jobs_and_a_service_run_as_any_user(openshift, space, serve):
    storage = {"type": "Volume", "accessMode": "ReadWriteMany", "storageClassName": space.name}
    serve(space, storage=storage)
    (pod,) = space.serving_pods("smol", 1)
    assert ids(openshift.home, *openshift.pods(), "operator") == (UID, 0)
    assert ids(space, pod, "runtime") == ids(space, pod, "engine") == (UID, 0)
    # The compile cache is written last, and under another name at first.
    eventually(lambda: list(Path("/run", space.name).rglob("*.tar.gz")))
    assert {path.stat().st_uid for path in Path("/run", space.name).rglob("*")} == {UID}

    serve(space, storage=storage, pod={"securityContext": {"runAsUser": 1234}})
    assert "remove from podTemplate" in space.wait_for("smol", "PodRejected")["message"]


@pytest.mark.matrix
def test_a_change_passes_its_preflight(space, serve):
    serve(space)
    (old,) = space.serving_pods("smol", 1)
    serve(space, engine={"maxModelLen": 1024})
    (new,) = space.serving_pods("smol", 1)
    assert new["metadata"]["uid"] != old["metadata"]["uid"]


@pytest.mark.matrix
@pytest.mark.parametrize("engine", ["vllm", "sglang", "transformers"])
def test_a_real_engine_answers_as_any_user(space, engine):
    space.apply(manifest(engine={"name": engine, "dtype": "float32", "resources": {"requests": {"cpu": "100m"}}}))
    (pod,) = space.serving_pods("smol", 1, within=600)
    assert ids(space, pod, "engine") == (UID, 0)
    with space.api_url("smol") as url:
        body = {"prompt": "Is the sea salty?", "guided_choice": ["yes", "no"]}
        assert httpx.post(f"{url}/text-generation", json=body, trust_env=False, timeout=120).json()["text"] in (
            "yes",
            "no",
        )
