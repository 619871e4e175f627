from dataclasses import replace

import pytest

from textgen_operator.kube.objects import Kind, Ref
from textgen_operator.observe.pods import parse_pod
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.protocol.weights import Failure, Reason

VOLUME = {"type": "Volume"}
SHARED = {"type": "Volume", "accessMode": "ReadWriteMany"}


def inspected(world, **sections):
    world.write(**sections)
    world.reconcile()
    world.end_job()
    return world.reconcile()


def pod_spec(world):
    return world.deployment["template"]["spec"]


def existing(name, mode):
    return {"kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": {"accessModes": [mode]}}


def test_an_ephemeral_pod_reserves_the_nodes_disk(deployed):
    assert pod_spec(deployed)["initContainers"][0]["resources"]["requests"]["ephemeral-storage"] == "1178Mi"


def test_a_volume_for_one_node_is_bound_by_the_engines_pod_and_keeps_replicas_together(world):
    assert {each["kind"] for each in inspected(world, storage=VOLUME).apply} >= {"PersistentVolumeClaim", "Deployment"}
    (claim,) = world.claims.values()
    assert (claim["spec"]["resources"]["requests"]["storage"], world.jobs) == ("2Gi", {})
    (term,) = pod_spec(world)["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert term["labelSelector"]["matchLabels"].items() <= world.deployment["template"]["metadata"]["labels"].items()


@pytest.mark.parametrize(
    ("storage", "objection", "reason", "remedy"),
    [
        (VOLUME, "didn't match pod affinity rules", "VolumeOnAnotherNode", "scale all that mounts it to 0"),
        (VOLUME, "had volume node affinity conflict", "VolumeOutOfReach", "a new claim"),
        (VOLUME, "didn't match PersistentVolume's node affinity", "VolumeOutOfReach", "a new claim"),
        ({}, "didn't match pod affinity rules", "WaitingForDevice", "free or add one"),
    ],
)
def test_a_move_to_another_pool_names_the_volume_that_prevents_it(world, storage, objection, reason, remedy):
    inspected(world, storage=storage, accelerator={"type": "nvidia"})
    old = world.ready_pod("old")
    world.pods = [old]
    world.deploy(storage=storage, accelerator={"type": "nvidia"}, podTemplate={"spec": {"nodeSelector": {"pool": "b"}}})
    said = (
        "0/3 nodes are available: 1 Insufficient nvidia.com/gpu, 1 node(s) didn't match Pod's node affinity/selector, "
        f"1 node(s) {objection}."
    )
    unplaced = {"type": "PodScheduled", "reason": "Unschedulable", "message": said}
    template = world.deployment["template"]
    new = template | {
        "metadata": template["metadata"] | {"name": "new", "uid": "p2"},
        "status": {"conditions": [unplaced | {"lastTransitionTime": world.now.isoformat()}]},
    }
    world.pods = [old, parse_pod(new)]
    world.reconcile()
    assert world.state == ("Degraded", reason)
    assert all(words in world.status.message for words in (*world.claims, remedy))


def test_no_device_waits_for_a_download_to_a_shared_volume(world):
    inspected(world, storage=SHARED, accelerator={"type": "nvidia"})
    (job,) = world.jobs.values()
    assert "nvidia.com/gpu" not in str(job["spec"]["template"]["spec"]["containers"])
    assert (world.state, world.child(Kind.DEPLOYMENT)) == (("Fetching", "Downloading"), None)

    world.end_job()
    world.reconcile()
    assert (world.jobs, "affinity" in pod_spec(world)) == ({}, False)

    world.write(storage=SHARED, accelerator={"type": "nvidia"}, engine={"maxModelLen": 9})
    assert [kind for kind in world.reconcile().applied if kind in ("Job", "Deployment")] == ["Deployment"]


def test_a_full_volume_is_mended_by_a_larger_size(world):
    inspected(world, storage=SHARED)
    world.end_job(failure=Failure.of(Reason.VOLUME_FULL, "full"))
    world.reconcile()
    assert world.state == ("Failed", "VolumeFull")
    world.write(storage=SHARED | {"size": "9Gi"})
    *_, claim, job = world.reconcile().apply
    assert claim["spec"]["resources"]["requests"]["storage"] == "9Gi"
    assert claim["metadata"]["name"] in str(job)


@pytest.mark.parametrize(("retain", "left"), [(False, 1), (True, 2)])
def test_the_old_models_claim_goes_only_when_nothing_needs_it(world, retain, left):
    inspected(world, storage=VOLUME | {"retain": retain})
    world.pods = [old := world.ready_pod("old")]
    world.deploy(storage=VOLUME | {"retain": retain}, model={"revision": "v2", "uri": "hf://org/next"})
    world.pods = []
    world.reconcile()
    assert len(world.claims) == 2  # No pod is there just now, but the old one may be replaced.
    world.pods = [replace(old, gone=True), world.ready_pod("new")]
    world.reconcile()
    assert len(world.claims) == 2
    del world.pods[0]
    world.reconcile()
    assert len(world.claims) == left


def test_retain_can_be_set_later_and_restarts_nothing(world):
    inspected(world, storage=VOLUME)
    world.write(storage=VOLUME | {"retain": True})
    (claim,) = world.reconcile().apply
    assert "ownerReferences" not in claim["metadata"]


@pytest.mark.parametrize("has_served", [True, False])
def test_at_no_replicas_the_old_models_claim_stays_until_the_new_model_serves(world, has_served):
    world.deploy(storage=VOLUME)
    (old,) = world.claims
    world.pods = [world.ready_pod()] if has_served else []
    world.deploy(storage=VOLUME, replicas=0)
    world.pods = []
    world.deploy(storage=VOLUME, replicas=0, model={"uri": "hf://org/next"})
    assert (world.reconcile().idle, world.state, len(world.claims)) == (True, ("Stopped", "ScaledToZero"), 2)

    world.deploy(storage=VOLUME, model={"uri": "hf://org/next"})
    assert old in world.claims
    world.pods = [world.ready_pod()]
    world.reconcile()
    assert (len(world.claims), old in world.claims) == (1, False)


def test_a_retained_claim_is_never_deleted_nor_given_an_owner(world):
    world.deploy(storage=VOLUME | {"retain": True})
    (retained,) = world.claims
    for model in ({}, {"uri": "hf://org/next"}):
        world.deploy(storage=VOLUME, model=model)
        world.pods = [world.ready_pod()]
        world.reconcile()
        assert world.state == ("Ready", "Serving")
        assert "ownerReferences" not in world.claims[retained]["metadata"]


def test_a_claim_that_was_expanded_is_not_shrunk(world):
    inspected(world, storage=VOLUME)
    (name,) = world.claims
    world.claims[name]["spec"]["resources"]["requests"]["storage"] = "50Gi"
    world.reconcile()
    assert world.claims[name]["spec"]["resources"]["requests"]["storage"] == "50Gi"
    assert world.reconcile().idle


def test_a_users_claim_is_waited_for_and_never_written(world):
    world.write(storage=VOLUME | {"claimName": "models"})
    assert world.reconcile().again_in
    assert (world.state, world.jobs) == (("Failed", "ClaimNotFound"), {})
    world.add(existing("models", "ReadWriteMany"))
    steps = inspected(world, storage=VOLUME | {"claimName": "models"})
    assert steps.applied == ["ControllerRevision", "ConfigMap", "Job"]
    assert world.claims == {"models": existing("models", "ReadWriteMany")}


def test_a_model_on_a_claim_is_used_in_place_and_read_only(world):
    world.add(existing("models", "ReadOnlyMany"))
    inspected(world, model={"uri": "pvc://models/org/smol"})
    engine = pod_spec(world)["containers"][1]
    assert "/mnt/claim/org/smol" in engine["command"]
    assert {"name": "source", "mountPath": "/mnt/claim", "readOnly": True} in engine["volumeMounts"]
    assert "fsGroup" not in pod_spec(world)["securityContext"]


def test_a_node_cache_needs_the_administrator_and_is_the_namespaces_own(world):
    world.write(storage={"type": "NodeCache"})
    world.reconcile()
    assert "nodeCache.root" in world.status.message
    world.defaults = Defaults.model_validate({"nodeCache": {"root": "/var/cache/models"}})
    inspected(world, storage={"type": "NodeCache"}, runtime={"image": "users/own:1"})
    assert pod_spec(world)["volumes"][0]["hostPath"]["path"] == "/var/cache/models/team"
    assert [each["image"] for each in pod_spec(world)["initContainers"]] == ["textgen:0.2.0", "users/own:1"]


def test_weights_that_exceed_the_stated_memory_stop_before_any_download(world):
    inspected(world, storage=SHARED, accelerator={"type": "nvidia", "memory": "256Mi"})
    assert (world.status.phase, world.condition("Fits").status) == ("Failed", "False")
    assert (world.claims, world.child(Kind.DEPLOYMENT)) == ({}, None)
    assert not any("fetch" in name for name in world.jobs)


def test_a_doubt_from_node_labels_only_warns(world):
    world.device_memory = 2**29
    steps = inspected(world, accelerator={"type": "nvidia"})
    assert (world.condition("Fits").status, steps.events[0]["type"]) == ("Unknown", "Warning")
    assert world.child(Kind.DEPLOYMENT)
    assert not world.reconcile().events


@pytest.mark.parametrize(
    "change",
    [
        lambda claim: {"storage": VOLUME | {"retain": True}, "model": {"uri": "hf://org/next"}},
        lambda claim: {"storage": VOLUME | {"claimName": claim}},
    ],
    ids=["retained with the change of model", "named in the spec"],
)
def test_a_claim_that_the_user_asks_to_keep_loses_its_owner_at_once_and_stays(world, change):
    inspected(world, storage=VOLUME)
    (name,) = world.claims
    world.write(**change(name), replicas=0)
    world.reconcile()
    assert not world.claims[name]["metadata"].get("ownerReferences")
    if world.jobs:
        world.end_job()
    world.reconcile()
    assert (world.state[1], name in world.claims, world.reconcile().idle) == ("ScaledToZero", True, True)


@pytest.mark.parametrize(
    "change",
    [{"engine": {"name": "mindformers", "image": "worker:1"}}, {"annotations": {"textgen.dev/restart": "1"}}],
    ids=["another format may need converting", "the files may have changed"],
)
def test_a_model_on_a_claim_is_inspected_again(world, change):
    world.add(existing("models", "ReadOnlyMany"))
    inspected(world, model={"uri": "pvc://models/smol"})
    world.write(model={"uri": "pvc://models/smol"}, **change)
    assert world.reconcile().applied == ["Job"]


@pytest.mark.parametrize("storage", [VOLUME, SHARED], ids=["on one node", "shared"])
def test_pods_move_off_a_deleted_claim_which_no_new_pod_could_mount(world, storage):
    def settle():
        world.reconcile()
        while world.jobs and "status" not in list(world.jobs.values())[-1]:
            world.end_job()
            world.reconcile()
        return next(each for each in pod_spec(world)["volumes"] if each["name"] == "store")["persistentVolumeClaim"]

    inspected(world, storage=storage)
    for turn in range(3):
        old = settle()["claimName"]
        world.pods = [world.ready_pod()]
        world.reconcile()
        world.claims[old]["metadata"]["deletionTimestamp"] = world.now.isoformat()  # It stays while it is mounted.
        new = settle()["claimName"]
        assert set(world.claims) - {old} == {new}

        world.pods = [world.ready_pod()]
        del world.objects[Ref(Kind.CLAIM, old)]
        world.write(storage=storage, engine={"maxModelLen": 100 + turn})
        assert (settle()["claimName"], set(world.claims)) == (new, {new})


def test_a_shared_claim_that_is_gone_is_filled_by_a_job_again(world):
    inspected(world, storage=SHARED)
    world.end_job()
    world.reconcile()
    world.delete(Kind.CLAIM)
    *_, claim, job = world.reconcile().apply
    assert claim["metadata"]["name"] in str(job)
    assert claim["metadata"]["name"] not in str(pod_spec(world))
    assert world.reconcile().idle

    world.end_job()
    world.reconcile()
    assert claim["metadata"]["name"] in str(pod_spec(world))


def test_a_users_claim_that_is_being_deleted_is_reported_while_its_pods_serve(world):
    world.add(existing("models", "ReadOnlyMany"))
    inspected(world, model={"uri": "pvc://models/smol"})
    world.pods = [world.ready_pod()]
    world.reconcile()
    world.claims["models"]["metadata"]["deletionTimestamp"] = world.now.isoformat()
    steps = world.reconcile()
    assert (world.state, steps.apply, steps.prune) == (("Degraded", "ClaimDeleted"), [], [])
