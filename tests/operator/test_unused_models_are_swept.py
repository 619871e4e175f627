from dataclasses import replace

import pytest

from textgen_operator.kube.objects import Kind
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.protocol.weights import Failure, ModelRequest, Reason, store_folder

CACHE, CLAIM = {"type": "NodeCache"}, {"type": "Volume", "claimName": "models"}
KEEP = {"keepUnusedDays": 30}


def serve(world, storage, nodes=("a",), mode="ReadWriteMany", **sections):
    world.defaults = Defaults.model_validate({"nodeCache": {"root": "/cache"}})
    world.add({"kind": "PersistentVolumeClaim", "metadata": {"name": "models"}, "spec": {"accessModes": [mode]}})
    world.deploy(storage=storage, **sections)
    world.pods += [replace(world.ready_pod(f"pod-{number}"), node=node) for number, node in enumerate(nodes)]
    world.reconcile()


def pods_of_sweeps(world):
    return [job["spec"]["template"]["spec"] for name, job in world.jobs.items() if "-sweep-" in name]


def spared(pod):
    return {each.removeprefix("--in-use=") for each in pod["containers"][0]["command"] if each.startswith("--in-use=")}


def folder(uri, revision="c0ffee"):
    return str(store_folder(ModelRequest(uri=uri), revision))


@pytest.mark.parametrize("storage", [CACHE, CLAIM], ids=["cache", "claim"])
def test_the_field_starts_and_stops_an_hourly_job_and_changes_no_pod(world, storage):
    serve(world, storage)
    assert not world.jobs
    world.write(storage=storage | KEEP)
    assert world.reconcile().applied == ["Job"]
    (first,), (pod,) = world.jobs, pods_of_sweeps(world)
    assert "--days=30" in pod["containers"][0]["command"]
    assert pod["volumes"] == world.deployment["template"]["spec"]["volumes"][:1]

    world.end_job()
    world.wait(3000)
    steps = world.reconcile()
    assert (steps.idle, steps.again_in, world.state) == (True, 600, ("Ready", "Serving"))
    world.wait(600)
    assert world.reconcile().applied == ["Job"]
    assert len(world.jobs) == 1
    assert first not in world.jobs

    world.write(storage=storage)
    assert (world.reconcile().applied, world.jobs, world.history) == ([], {}, [(1, "Serving")])


def test_each_node_with_a_pod_is_swept_once_by_the_charts_image_and_with_no_credentials(world):
    model = {"credentialsSecretRef": {"name": "token"}}
    serve(world, CACHE | KEEP, ["b", "a", "b", None], model=model, runtime={"image": "users/own:1"})

    pods = pods_of_sweeps(world)

    terms = [pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] for pod in pods]
    assert [each["nodeSelectorTerms"][0]["matchFields"][0]["values"] for each in terms] == [["a"], ["b"]]
    (container,) = pods[0]["containers"]
    assert (container["image"], container.keys() & {"env", "envFrom"}) == (world.defaults.runtime_image, set())


def test_it_spares_the_models_of_every_service_and_of_its_own_candidate(world):
    serve(world, CLAIM, model={"uri": "hf://org/other"})
    others = world.child(Kind.DEPLOYMENT)
    in_place = {"spec": {"containers": [{"args": [f"--model=/mnt/claim/{folder('hf://org/by-path')}"]}]}}
    own = type(world)()
    own.others_workloads = [others, in_place]
    serve(own, CLAIM, model={"uri": "hf://org/old"})
    own.write(storage=CLAIM, model={"uri": "hf://org/new"})
    own.reconcile()
    own.end_job()
    own.write(storage=CLAIM | KEEP, model={"uri": "hf://org/new"})
    own.reconcile()

    (pod,) = pods_of_sweeps(own)
    assert spared(pod) == {folder(f"hf://org/{name}") for name in ("other", "by-path", "old", "new")}


def test_a_claim_for_one_node_is_bound_by_an_engine_first_and_swept_beside_it(world):
    serve(world, CLAIM | KEEP, nodes=(), mode="ReadWriteOnce")
    assert not pods_of_sweeps(world)

    world.pods.append(replace(world.pod(), node="a"))  # It may be failing for lack of room.
    world.reconcile()

    (pod,) = pods_of_sweeps(world)
    assert pod["affinity"] == world.deployment["template"]["spec"]["affinity"]


def test_a_sweep_that_fails_is_said_and_takes_nothing_down(world):
    serve(world, CACHE | KEEP)
    world.end_job(failure=Failure.of(Reason.STORE_NOT_WRITABLE, "cannot use the store"))
    world.reconcile()

    assert world.state == ("Degraded", "SweepFailed")
    assert world.status.message == "the pods serve, but unused models are not removed: cannot use the store"
    assert {"Ready", "Available"} <= world.holding
