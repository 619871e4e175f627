import json
import shlex

from testbed.kube import eventually
from tests.support import light
from tests.support.load import no_request_fails
from tests.support.manual import commands


def move_branch(hub, folder):
    return hub.add(light.MODELS[0], light.write_model(folder))


def commit(space):
    return space.status("smol")["resolved"]["revision"]


def test_orphaned_children_are_adopted_with_no_restart(space, serve, hub, tmp_path):
    serve(space)
    space.serving_pods("smol", 1)
    lives, before = space.lives("smol"), space.status("smol")
    move_branch(hub, tmp_path)
    with no_request_fails(space):
        space.kubectl("delete", "tgs", "smol", "--cascade=orphan")
        serve(space)
        after = space.wait_for("smol", "Serving")
    assert (space.lives("smol"), after["history"]) == (lives, before["history"])
    uid = space.get("textgenservices", "smol")["metadata"]["uid"]
    for kind in ("deployments", "services", "configmaps", "controllerrevisions"):
        assert [
            each["metadata"]["ownerReferences"][0]["uid"] for each in space.select(kind, "textgen.dev/service")
        ] == [uid]


def test_a_backup_and_an_earlier_manifest_each_bring_back_their_commit(cluster, space, serve, hub, tmp_path):
    marked = {"replicas": 0, "pod_labels": {"from": "backup"}}
    serve(space, **marked)
    space.wait_for("smol", "ScaledToZero")
    first = commit(space)
    _, *arguments = shlex.split(
        commands("docs/operating.md", "kubectl get controllerrevisions")[0].replace("NAME", "smol")
    )
    backup = json.loads(space.kubectl(*arguments[: arguments.index(">")]))["items"]
    assert move_branch(hub, tmp_path) != first

    with cluster.namespace() as other:
        for each in backup:
            each["metadata"] = {field: each["metadata"][field] for field in ("name", "labels", "annotations")}
            other.kubectl("create", "--filename=-", document=each)
        serve(other, **marked)
        other.wait_for("smol", "ScaledToZero")
        assert commit(other) == first

        serve(other, replicas=0, model={"uri": f"hf://{light.MODELS[1]}"})
        eventually(
            lambda: other.status("smol").get("resolved", {}).get("revision"),
            lambda now: now not in (None, first),
        )
        assert "from" not in other.get("deployments", "smol")["spec"]["template"]["metadata"]["labels"]
        serve(other, **marked)
        other.wait_for("smol", "ScaledToZero")
        assert commit(other) == first
