"""The engine's image is pulled during the download, and what the engine compiles is kept in the store."""

import json
from dataclasses import replace

import pytest

from tests.support.group_simulation import GroupSimulation, spanning
from tests.support.world import RUNNING
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Ref, name_of, named
from textgen_operator.observe.pods import Container, Exit, Pod
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.models.profile import Profile
from textgen_runtime.protocol.weights import COMPILE_CACHE_VARIABLE, Progress, Stage

NVIDIA = {"accelerator": {"type": "nvidia"}}
SHARED = {"type": "Volume", "accessMode": "ReadWriteMany"}
CLAIM = {"type": "Volume", "claimName": "models"}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
FETCHING = {"fetch": Container(running=True)}
PROGRESS = Progress(stage=Stage.DOWNLOADING, done_bytes=1, total_bytes=2)
PROFILE = Profile()
FULL = "exceeded quota: all, requested: pods=1, used: pods=2, limited: pods=2"


def deploy(world, profile=PROFILE, **sections):
    world.profile = profile
    world.defaults = Defaults.model_validate({"nodeCache": {"root": "/cache"}})
    world.add({"kind": Kind.CLAIM.header["kind"], "metadata": {"name": "models"}, "spec": {"accessModes": []}})
    world.deploy(**NVIDIA | sections)


def downloading(world, name="pod", node="a"):
    return replace(world.pod(name, node=node, answer=PROGRESS), containers=FETCHING)


def pulls(world):
    return {name: job["spec"]["template"] for name, job in world.jobs.items() if "-pull-" in name}


def terms(template):
    return template["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]


def nodes(world):
    return sorted(terms(each)[0]["matchFields"][0]["values"][0] for each in pulls(world).values())


def pod_of_pull(world, **container):
    ((name, template),) = pulls(world).items()
    labels, containers = template["metadata"]["labels"], {names.PULL: Container(**container)}
    return Pod(name=f"{name}-x", job=name, node="a", labels=labels, containers=containers)


@pytest.fixture
def pulling(world):
    deploy(world)
    world.pods = [downloading(world)]
    world.reconcile()
    return world


@pytest.mark.parametrize("storage", [{}, {"type": "Volume"}, {"type": "NodeCache"}, CLAIM], ids=str)
def test_each_node_that_downloads_pulls_once(world, storage):
    deploy(world, storage=storage, replicas=3)
    world.pods = [downloading(world, f"pod-{number}", node) for number, node in enumerate("aab")]
    assert world.reconcile().applied == ["Job", "Job"]
    assert nodes(world) == ["a", "b"]
    world.end_job()
    assert world.reconcile().idle


def test_each_rank_of_a_group_gets_its_pull():
    cluster = GroupSimulation(devices=2)
    cluster.write(**spanning(2))
    cluster.until("Serving")
    cluster.pods = [
        replace(pod, node=f"node-{pod.rank}", ready=False, containers=FETCHING, answer=PROGRESS) for pod in cluster.pods
    ]
    cluster.reconcile()
    assert nodes(cluster) == ["node-0", "node-1"]


def test_the_pull_has_the_pods_image_and_logins_and_none_of_their_rights(world):
    pod = {"priorityClassName": "high", "imagePullSecrets": [{"name": "login"}]}
    deploy(world, accelerator={"type": "amd"}, storage={"type": "NodeCache"}, podTemplate={"spec": pod})
    world.pods = [downloading(world)]
    world.reconcile()
    (template,), server = pulls(world).values(), world.deployment["template"]["spec"]
    spec, (container,) = template["spec"], template["spec"]["containers"]
    assert container["image"] == named(server["containers"], names.ENGINE)["image"]
    assert (spec["imagePullSecrets"], spec["tolerations"]) == (pod["imagePullSecrets"], server["tolerations"])
    assert spec.keys().isdisjoint({"volumes", "priorityClassName"})
    assert {name for amounts in container["resources"].values() for name in amounts} == {"cpu", "memory"}
    assert (spec["securityContext"]["runAsNonRoot"], "runAsUser" in container["securityContext"]) == (True, False)
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}


def test_nothing_is_pulled_for_a_stored_model_or_beside_a_running_engine(world):
    deploy(world, replicas=3)
    checks_the_store = replace(downloading(world, "stored", "a"), answer=None)
    world.pods = [checks_the_store, world.pod("running", node="b"), downloading(world, "beside", "b")]
    world.reconcile()
    assert not world.jobs


def test_a_pull_outlasts_the_download_and_goes_when_it_ends(pulling):
    server = replace(pulling.pod(node="a"), containers=RUNNING | {"engine": Container()})
    pulling.pods = [server, pod_of_pull(pulling)]
    assert not pulling.reconcile().prune
    pulling.pods = [server, pod_of_pull(pulling, exit=Exit(code=0))]
    pulling.reconcile()
    assert not pulling.jobs


def test_a_failed_pull_changes_no_status_and_the_pod_itself_tells(pulling):
    failing = {"image": "typo", "waiting_reason": "ImagePullBackOff"}
    pulling.pods.append(pod_of_pull(pulling, **failing))
    assert pulling.reconcile().idle
    pulling.pods[0] = pulling.pod(node="a", containers={"engine": Container(**failing)})
    pulling.reconcile()
    assert (pulling.state, pulling.jobs) == (("Failed", "ImagePullFailed"), {})
    assert "engine.image" in pulling.status.message


def test_a_pull_that_is_refused_holds_nothing_up(world):
    deploy(world)
    world.pods = [downloading(world)]
    world.refuses = lambda manifest: "exceeded quota" if manifest["kind"] == "Job" else None
    world.reconcile()
    assert (world.state, world.jobs) == (("Fetching", "Downloading"), {})

    world.refuses = lambda _: None
    world.reconcile()
    world.warnings = {Ref(Kind.JOB, name): FULL for name in pulls(world)}
    assert world.reconcile().idle


def test_a_pull_gives_its_quota_back_when_a_replica_is_refused(pulling):
    failure = {"type": "ReplicaFailure", "status": "True", "message": FULL, "lastTransitionTime": str(pulling.now)}
    spec = {"replicas": 2, "template": pulling.deployment["template"]}
    pulling.pods.append(pod_of_pull(pulling))
    pulling.replica_sets = [{"metadata": {"name": "set"}, "spec": spec, "status": {"conditions": [failure]}}]
    for _ in range(2):
        pulling.reconcile()
        assert not pulling.jobs


@pytest.mark.parametrize(
    ("sections", "labels"),
    [(NVIDIA, ["pool", "nvidia.com/gpu.memory"]), ({}, ["pool"]), ({"replicas": 0}, None)],
    ids=["nvidia", "cpu", "stopped"],
)
def test_while_a_job_fills_a_shared_volume_a_node_of_the_pool_pulls(world, sections, labels):
    in_pool = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "pool", "operator": "Exists"}]}]}
    world.write(storage=SHARED, podTemplate={"spec": {"affinity": {"nodeAffinity": {REQUIRED: in_pool}}}}, **sections)
    world.reconcile()
    world.end_job()
    world.reconcile()
    (job,) = (each for name, each in world.jobs.items() if "-fetch-" in name)
    marks = job["spec"]["template"]["metadata"]["labels"]
    world.pods = [Pod(name="x", job=name_of(job), node="cpu", labels=marks, containers=FETCHING, answer=PROGRESS)]
    world.reconcile()
    found = [[each["key"] for each in terms(pull)[0]["matchExpressions"]] for pull in pulls(world).values()]
    assert found == ([labels] if labels else [])


def engine_and_fetch(world):
    spec = world.deployment["template"]["spec"]
    return named(spec["containers"], names.ENGINE), named(spec["initContainers"], names.FETCH)


@pytest.mark.parametrize(
    ("sections", "is_kept"),
    [
        ({}, False),
        ({"storage": {"type": "Volume"}}, True),
        ({"storage": SHARED, "engine": {"name": "sglang"}}, True),
        ({"storage": {"type": "NodeCache"}}, True),
        ({"storage": {"type": "NodeCache", "compileCache": False}}, False),
        ({"storage": CLAIM}, False),
        ({"storage": CLAIM | {"compileCache": True}}, True),
        ({"storage": {"type": "Volume"}, "engine": {"name": "transformers", "image": "own"}}, False),
        ({"storage": {"type": "NodeCache"}, "profile": None}, False),
    ],
    ids=str,
)
def test_an_engine_can_write_only_to_its_own_services_cache(world, sections, is_kept):
    deploy(world, **sections)
    engine, fetch = engine_and_fetch(world)
    writable = [each for each in engine["volumeMounts"] if each["name"] == names.STORE and not each.get("readOnly")]
    made = [each["value"] for each in fetch.get("env", []) if each["name"] == COMPILE_CACHE_VARIABLE]
    assert (len(writable), len(made), "compile cache" in engine["command"][2]) == (is_kept, is_kept, is_kept)
    if is_kept:
        assert writable[0]["subPath"].endswith("/team.smol")
        assert made == [f"/var/lib/textgen/models/{writable[0]['subPath']}"]
        assert json.loads(engine["command"][3])["kept"] == writable[0]["mountPath"]


def test_a_restart_finds_the_cache_and_another_engine_does_not(world):
    def key(**sections):
        deploy(world, storage={"type": "Volume"}, **sections)
        return json.loads(engine_and_fetch(world)[0]["command"][3])["key"]

    first = key()
    assert key(annotations={names.RESTART: "1"}, runtime={"resources": {"requests": {"cpu": "1"}}}) == first
    assert len({first, key(engine={"image": "own:v0.32.0"}), key(engine={"dtype": "float16"})}) == 3


@pytest.mark.parametrize("lack", [{"engine": {"name": "transformers", "image": "own"}}, {"profile": None}], ids=str)
def test_an_engine_or_a_runtime_that_keeps_no_cache_refuses_the_field(world, lack):
    deploy(world, storage={"type": "Volume", "compileCache": True}, **lack)
    assert world.state == ("Failed", "InvalidSpec")
    assert "spec.storage.compileCache" in world.status.message
