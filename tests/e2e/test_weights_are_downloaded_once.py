import os
import subprocess
from pathlib import Path

from testbed.kube import NODE_CACHE, eventually
from tests.support import light


def a_second_replica_downloads_nothing(space, hub):
    space.serving_pods("smol", 1)
    served, asked = hub.flow.bytes_served, len(hub.requests)
    assert served >= light.WEIGHT_BYTES
    space.kubectl("scale", "tgs/smol", "--replicas=2")
    space.serving_pods("smol", 2)
    assert (hub.flow.bytes_served, len(hub.requests)) == (served, asked)


def test_a_volume_serves_replicas_lets_their_node_drain_and_when_retained_outlives_every_service(
    space, serve, hub, volume, drain
):
    volume("ReadWriteOnce")
    storage = {"type": "Volume", "storageClassName": space.name, "retain": True}
    serve(space, storage=storage)
    a_second_replica_downloads_nothing(space, hub)

    uncordon = drain(space)
    space.kubectl("delete", "tgs", "smol")
    uncordon()

    served = hub.flow.bytes_served
    serve(space, storage=storage | {"retain": False})
    space.serving_pods("smol", 1)
    assert hub.flow.bytes_served - served < 2**16  # The inspection reads a few small files.
    (claim,) = space.select("persistentvolumeclaims")
    assert "ownerReferences" not in claim["metadata"]


def test_a_shared_volume_is_filled_first_by_a_job_that_resumes_when_killed(space, serve, hub, volume):
    folder = volume("ReadWriteMany")
    hub.flow.hold(after_bytes=light.WEIGHT_BYTES * 3 // 4)
    serve(space, storage={"type": "Volume", "storageClassName": space.name, "accessMode": "ReadWriteMany"})
    eventually(
        lambda: space.status("smol").get("download", {}).get("doneBytes", 0),
        lambda done: done > light.WEIGHT_BYTES / 2,
    )

    space.kubectl("delete", "pods", "--selector=textgen.dev/component=fetch", "--now")
    assert (space.get("deployments", "smol"), list(folder.glob("[!.]*"))) == (None, [])
    hub.flow.cut()
    space.serving_pods("smol", 1)
    assert hub.flow.bytes_served < light.WEIGHT_BYTES * 1.3

    (claim,) = (each["metadata"]["name"] for each in space.select("persistentvolumeclaims"))
    space.kubectl("label", "pvc", claim, "textgen.dev/service-")
    labelled = eventually(lambda: space.select("persistentvolumeclaims", "textgen.dev/service"))
    assert [each["metadata"]["name"] for each in labelled] == [claim]

    space.kubectl("delete", "tgs", "smol")
    eventually(lambda: space.select("persistentvolumeclaims"), lambda left: not left)


def test_a_node_cache_serves_replicas_and_loses_only_what_has_gone_unused(cluster, operator, serve, hub):
    with cluster.namespace("privileged") as space:
        serve(space, storage={"type": "NodeCache"})
        a_second_replica_downloads_nothing(space, hub)
        (weights,) = Path(NODE_CACHE, space.name).glob("*/model.safetensors")

        unused = weights.parent.with_name(f"hf-org-old-{'0' * 20}")
        subprocess.run(["cp", "--archive", weights.parent, unused], check=True)
        for folder in (weights.parent, unused):
            os.utime(folder, (0, 0))
        lives = space.lives("smol")
        space.patch("smol", storage={"keepUnusedDays": 30})
        eventually(unused.exists, lambda there: not there)
        assert (weights.exists(), space.lives("smol")) == (True, lives)


def test_a_model_on_a_claim_is_served_in_place_once_the_claim_is_there(space, serve, hub, volume):
    (folder := volume("ReadWriteOnce") / "tiny").mkdir()
    files = sorted(light.write_model(folder).iterdir())
    serve(space, model={"uri": "pvc://models/tiny", "endpoint": None})
    assert "models" in space.wait_for("smol", "ClaimNotFound")["message"]

    spec = {
        "storageClassName": space.name,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }
    space.apply({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "models"}, "spec": spec})
    space.serving_pods("smol", 1)
    assert (hub.requests, sorted(folder.iterdir())) == ([], files)


def test_a_cluster_with_no_storage_class_says_so(space, serve):
    serve(space, storage={"type": "Volume"})
    status = space.wait_for("smol", "NoStorageClass")
    assert status["phase"] == "Failed"
    assert "storage.storageClassName" in status["message"]
