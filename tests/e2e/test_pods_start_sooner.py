import pytest

from testbed import runtime_image
from testbed.cold_image import cold_image
from testbed.kube import eventually
from tests.support import light

PULLS = "textgen.dev/component=pull"


def engine_log(space):
    (pod,) = space.serving_pods("smol", 1)
    return space.kubectl("logs", pod["metadata"]["name"], "--container=engine")


@pytest.mark.matrix
@pytest.mark.parametrize("mode", ["ReadWriteOnce", "ReadWriteMany"])
def test_the_image_comes_during_the_download_and_the_cache_outlives_the_pod(space, serve, hub, volume, mode):
    volume(mode)
    storage = {"type": "Volume", "storageClassName": space.name, "accessMode": mode}
    with cold_image(runtime_image.NAME, megabytes=1) as cold:
        hub.flow.hold(after_bytes=light.WEIGHT_BYTES // 2)
        serve(space, engine={"image": cold.name}, storage=storage)
        eventually(lambda: space.select("jobs", PULLS), lambda jobs: jobs and jobs[0]["status"].get("succeeded"))
        pulled = cold.flow.bytes_served
        assert (pulled > 10**6, space.status("smol")["phase"]) == (True, "Fetching")

        hub.flow.release()
        eventually(lambda: engine_log(space), lambda log: "compile cache: saved" in log)
        assert cold.flow.bytes_served == pulled
        eventually(lambda: space.select("jobs") + space.select("pods", PULLS), lambda left: not left)

        space.annotate("smol", "textgen.dev/restart=1")
        eventually(lambda: engine_log(space), lambda log: "compile cache: restored" in log)


@pytest.mark.matrix
def test_a_quota_with_no_room_for_the_pull_holds_nothing_up(space, serve, hub):
    hub.flow.hold(after_bytes=light.WEIGHT_BYTES // 2)
    space.kubectl("create", "quota", "one-pod", "--hard=pods=1")
    serve(space)
    eventually(lambda: [each for each in space.select("events") if "-pull-" in each["involvedObject"]["name"]])
    assert (space.select("pods", PULLS), space.status("smol")["phase"]) == ([], "Fetching")
    hub.flow.release()
    space.serving_pods("smol", 1)
    eventually(lambda: space.select("jobs"), lambda left: not left)


@pytest.mark.matrix
def test_an_image_that_cannot_be_pulled_is_told_as_without_the_job(space, serve, hub):
    with cold_image(runtime_image.NAME, megabytes=1) as cold:
        hub.flow.hold(after_bytes=light.WEIGHT_BYTES // 2)
        serve(space, engine={"image": f"{cold.name}-typo"})
        eventually(lambda: cold.flow.bytes_served)
        assert space.status("smol")["phase"] == "Fetching"
        hub.flow.release()
        assert "engine.image" in space.wait_for("smol", "ImagePullFailed")["message"]
        eventually(lambda: space.select("jobs"), lambda left: not left)
