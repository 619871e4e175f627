import json

import pytest

from tests.support.simulation import Simulation
from textgen_operator.kube.objects import named
from textgen_runtime.protocol.weights import Failure, Reason

CHANGED = Failure.of(Reason.SOURCE_CHANGED, "its files have changed: set model.revision to files-2")
S3, CLAIM = {"uri": "s3://models/smol", "credentialsSecretRef": {"name": "keys"}}, {"uri": "pvc://models/smol"}


def serving(**sections):
    cluster = Simulation()
    claim = {
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "models"},
        "spec": {"accessModes": ["ReadWriteOnce"]},
    }
    cluster.add(claim)
    cluster.write(**sections)
    cluster.until("Serving")
    return cluster


def later(cluster, seconds):
    cluster.wait(seconds)
    return cluster.run(15)


@pytest.mark.parametrize("model", [S3, {"uri": "modelscope://org/smol"}, CLAIM], ids=lambda model: model["uri"])
def test_it_is_said_while_the_pods_serve_and_unsaid_once_mended(model):
    cluster = serving(model=model)
    pods = cluster.ready
    assert (cluster.jobs, 0 < cluster.reconcile().again_in <= 900) == ({}, True)
    later(cluster, 900)
    assert (cluster.state, len(cluster.jobs), cluster.reconcile().idle) == (("Ready", "Serving"), 1, True)

    cluster.source_failure = CHANGED
    for _ in range(3):
        later(cluster, 900)
    assert cluster.state == ("Degraded", "SourceChanged")
    assert cluster.status.message == f"the pods serve, but a new one could not get the model: {CHANGED.message}"
    assert (cluster.events.count("SourceChanged"), len(cluster.jobs)) == (1, 1)
    assert {"Ready", "Available"} <= cluster.holding

    cluster.source_failure = None
    later(cluster, 120)
    assert (cluster.state, cluster.ready) == (("Ready", "Serving"), pods)


def test_a_source_that_does_not_answer_changes_nothing_that_was_known():
    cluster, down = serving(model=S3), Failure.of(Reason.HUB_UNREACHABLE, "no answer")
    for failure, reason in ((down, "Serving"), (CHANGED, "SourceChanged"), (down, "SourceChanged")):
        cluster.source_failure = failure
        later(cluster, 900)
        assert cluster.condition().reason == reason


@pytest.mark.parametrize("spec", [{}, {"model": S3, "storage": {"type": "Volume"}}], ids=["commits", "stored"])
def test_no_job_asks_where_no_pod_would(spec):
    cluster = serving(**spec)
    later(cluster, 3600)
    assert cluster.jobs == {}


def test_checks_do_not_pile_up_under_a_spec_that_is_refused():
    cluster = serving(model=S3)
    cluster.write(model=S3, storage={"type": "NodeCache"})
    for _ in range(3):
        later(cluster, 900)
    assert (cluster.condition().reason, len(cluster.jobs)) == ("InvalidSpec", 1)


def test_the_check_asks_as_a_new_pod_would_and_takes_neither_device_nor_disk():
    cluster = serving(model=S3)
    later(cluster, 900)
    (job,) = cluster.jobs.values()
    (container,) = job["spec"]["template"]["spec"]["containers"]
    fetch = named(cluster.deployment["template"]["spec"]["initContainers"], "fetch")

    assert json.loads(container["command"][-1].removeprefix("--request="))["revision"] == "commit-1"
    assert (container["image"], container["envFrom"]) == (fetch["image"], fetch["envFrom"])
    assert container["resources"]["requests"].keys() == {"cpu", "memory"}
    assert job["spec"]["template"]["metadata"]["labels"]["textgen.dev/component"] == "check"


def test_no_pod_gives_way_for_one_that_would_find_other_files_on_its_claim():
    cluster = serving(model=CLAIM)
    later(cluster, 900)  # An earlier check's answer does not count.
    cluster.source_failure, cluster.branch = CHANGED, 2
    cluster.write(model=CLAIM, engine={"maxModelLen": 512})
    assert (cluster.run(300), cluster.condition().reason) == (1, "SourceChanged")
    (check,) = (job["spec"]["template"]["spec"] for name, job in cluster.jobs.items() if "preflight" in name)
    assert check["affinity"] == cluster.deployment["template"]["spec"]["affinity"]
    assert [volume["name"] for volume in check["volumes"]] == ["source"]

    cluster.source_failure = None
    cluster.write({"textgen.dev/restart": "1"}, model=CLAIM, engine={"maxModelLen": 512})
    cluster.until("Serving")
    assert cluster.commit_of(*cluster.ready) == "commit-2"
