"""Named to run last, since it costs the shared model its pod."""

from testbed.kube import eventually, kill_container


def test_a_killed_runtime_leaves_its_engine_running(model, test_cluster):
    (pod,) = model.pods()
    before = model.space.lives(model.name)
    kill_container(pod, "runtime")

    restarted = before | {(pod["metadata"]["uid"], "runtime"): before[pod["metadata"]["uid"], "runtime"] + 1}
    eventually(lambda: model.space.lives(model.name), lambda now: now != before)
    eventually(lambda: all(each["ready"] for each in model.pods()[0]["status"]["containerStatuses"]))
    assert model.space.lives(model.name) == restarted


def test_a_pod_deleted_in_mid_stream_lets_the_stream_finish(model, client):
    (pod,) = model.pods()
    name, tokens = pod["metadata"]["name"], 500
    stream = client.chat.completions.create(
        model="smol",
        messages=[{"role": "user", "content": "Tell a long story."}],
        stream=True,
        stream_options={"include_usage": True},
        max_tokens=tokens,
        extra_body={"ignore_eos": True},
    )
    next(stream)
    # With no replacement, which would only compete for the CPU.
    model.space.kubectl("scale", "tgs", model.name, "--replicas=0")
    model.space.kubectl("delete", "pod", name, "--wait=false")
    draining = eventually(
        lambda: model.space.get("pods", f"{name}:9090/proxy/status"),
        lambda now: now and now["state"] == "Draining",
    )
    assert draining["inFlight"] == 1

    *_, finish, usage = stream
    assert (finish.choices[0].finish_reason, usage.usage.completion_tokens) == ("length", tokens)
    # Then it goes at once, and not at the end of its ten minutes of grace.
    eventually(lambda: model.space.get("pods", name), lambda now: now is None)


def test_an_engine_that_is_still_importing_frees_its_device_at_once(space, serve):
    serve(space, engine={"extraArgs": ["--still-importing"]}, rollout={"drainSeconds": 600})
    (pod,) = eventually(lambda: space.pods("smol"))
    name = pod["metadata"]["name"]
    eventually(lambda: "importing" in space.try_kubectl("logs", name, "--container=engine").stdout)
    space.patch("smol", replicas=0)
    eventually(lambda: space.get("pods", name), lambda left: left is None)
