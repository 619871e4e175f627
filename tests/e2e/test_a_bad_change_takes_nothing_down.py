"""On one device, where a new pod can start only in the place of the old one."""

import httpx

from testbed import base_image
from testbed.kube import condition, eventually
from tests.support import light
from tests.support.load import no_request_fails

AT_ONCE = {"surgeWaitSeconds": 0}
PROBED = {"probes": [{"name": "answers", "prompt": "Hi", "expectRegex": "first|second"}]}


def history(status):
    return [(entry["number"], entry["state"]) for entry in status["history"]]


def says(word):
    return {"defaults": {"constraint": {"choice": [word]}}}


def ask(pod, key=None):
    body, headers = {"messages": [{"role": "user", "content": "Hi"}]}, {"Authorization": f"Bearer {key}"} if key else {}
    url = f"http://{pod['status']['podIP']}:8000/v1/chat/completions"
    reply = httpx.post(url, json=body, headers=headers, trust_env=False, timeout=30)
    return reply.json()["choices"][0]["message"]["content"] if reply.is_success else reply.status_code


def test_a_bad_image_model_or_token_costs_no_request_and_neither_does_the_revert(space, serve, hub, one_device):
    hub.repos[light.MODELS[0]].token = "valid"
    space.set_secret("token", HF_TOKEN="valid")

    def change(model=None, **sections):
        model = {"credentialsSecretRef": {"name": "token"}} | (model or {})
        serve(space, accelerator=one_device, rollout=AT_ONCE, model=model, **sections)

    def is_refused(reason):
        status = space.wait_for("smol", reason)
        assert (status["phase"], status["ready"], status["resolved"]) == ("Degraded", "1/1", resolved)
        assert space.get("deployments", "smol")["spec"] == deployment

    change()
    space.serving_pods("smol", 1)
    resolved = eventually(lambda: space.status("smol")["resolved"], lambda seen: "contextLength" in seen)
    lives, deployment = space.lives("smol"), space.get("deployments", "smol")["spec"]
    with no_request_fails(space):
        change(engine={"image": "absent.invalid/typo:1"})
        is_refused("ImagePullFailed")
        change(engine={"image": base_image.SLEEPER, "env": []})
        is_refused("WrongImage")
        change(model={"uri": "hf://nobody/no-such-model"})
        is_refused("ModelNotFound")
        hub.repos[light.MODELS[0]].token = "the one in the Secret has expired"
        change(pod_labels={"team": "search"})
        is_refused("ModelGated")
        change()
        space.wait_for("smol", "Serving", within=90)
    assert space.lives("smol") == lives
    assert any(event["message"].startswith("revision 2: cannot pull") for event in space.events("smol"))

    # Keys cannot be put on a pod that could not be replaced, so it is closed, and opens again with its weights.
    (pod,) = space.pods("smol")
    change(auth={"apiKeysSecretRef": {"name": "keys"}})
    status = eventually(lambda: space.status("smol"), lambda now: now.get("phase") == "Failed")
    assert ("let no one in" in status["message"], ask(pod)) == (True, 401)
    change()
    space.wait_for("smol", "Serving")
    assert (ask(pod) != 401, space.lives("smol")) == (True, lives)


def test_an_engine_that_crashes_on_the_device_is_followed_by_the_last_good_revision(space, serve, one_device):
    serve(space, accelerator=one_device, rollout=AT_ONCE, generation=says("first"))
    space.serving_pods("smol", 1)
    serve(space, accelerator=one_device, rollout=AT_ONCE, generation=says("second"), engine={"extraArgs": ["--crash"]})
    status = space.wait_for("smol", "RolledBack")
    assert (status["phase"], history(status)) == ("Degraded", [(1, "Serving"), (2, "Failed")])
    assert "EngineCrashed" in status["message"]
    assert [ask(pod) for pod in space.pods("smol")] == ["first"]
    warnings = {event["reason"] for event in space.events("smol") if event["type"] == "Warning"}
    assert {"MakingRoom", "Outage"} <= warnings

    space.annotate("smol", "textgen.dev/restart=1")
    # It is a candidate only until it has crashed again.
    eventually(lambda: history(space.status("smol"))[-1], [(3, "Candidate"), (3, "Failed")].__contains__)


def test_no_pod_gives_way_while_an_autoscaler_has_a_node_on_its_way(space, serve, one_device, offer_devices):
    sections = {"accelerator": one_device, "rollout": {"surgeWaitSeconds": 3600}}
    serve(space, **sections)
    (old,) = space.serving_pods("smol", 1)
    with no_request_fails(space):
        serve(space, **sections, pod_labels={"new": "yes"})
        (new,) = eventually(lambda: space.select("pods", "new,textgen.dev/component=server"))
        subject = {"kind": "Pod", **{field: new["metadata"][field] for field in ("namespace", "name", "uid")}}
        event = {"metadata": {"name": "scale-up"}, "involvedObject": subject, "reason": "TriggeredScaleUp"}
        space.kubectl("create", "--filename=-", document={"apiVersion": "v1", "kind": "Event", **event})

        space.patch("smol", rollout=AT_ONCE)  # Only now has the wait run out.
        space.wait_for("smol", "WaitingForNode")
        assert space.get("deployments", "smol")["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
        assert old["metadata"]["uid"] in {pod["metadata"]["uid"] for pod in space.pods("smol")}
        offer_devices({one_device["resourceName"]: 2})
        space.serving_pods("smol", 1)


def test_under_a_full_quota_keys_are_enforced_and_the_rollout_ends(space, serve, one_device, offer_devices):
    offer_devices({one_device["resourceName"]: 2})
    space.kubectl("create", "quota", "devices", f"--hard=requests.{one_device['resourceName']}=1")
    eventually(lambda: space.get("resourcequotas", "devices")["status"])
    serve(space, accelerator=one_device)
    space.serving_pods("smol", 1)
    serve(space, accelerator=one_device, pod_labels={"new": "yes"})
    space.wait_for("smol", "MakingRoom")

    auth = {"apiKeysSecretRef": {"name": "keys"}}
    serve(space, accelerator=one_device, pod_labels={"new": "yes"}, auth=auth, rollout=AT_ONCE)
    status = space.wait_for("smol", "NoApiKeys")
    assert (status["phase"], "the Secret keys is missing" in status["message"]) == ("Failed", True)
    (pod,) = space.pods("smol")
    assert (pod["metadata"]["labels"]["new"], ask(pod)) == ("yes", 401)

    space.set_secret("keys", one="key")
    eventually(lambda: ask(pod, "key"), lambda answer: answer != 401)
    space.wait_for("smol", "Serving")


def test_each_pod_has_settings_that_were_written_for_it_and_have_passed_its_probes(space, serve, hub):
    serve(space, warmup=PROBED, generation=says("first"))
    (old,) = space.serving_pods("smol", 1)

    serve(space, warmup=PROBED, generation=says("neither"))
    status = space.wait_for("smol", "ConfigRejected")
    assert (status["phase"], "probe answers" in status["message"], ask(old)) == ("Degraded", True, "first")
    space.kubectl("delete", "pod", old["metadata"]["name"], "--wait=false")
    (old,) = eventually(
        lambda: [pod for pod in space.pods("smol") if condition(pod["status"], "Ready").get("status") == "True"],
    )
    assert ask(old) == "first"

    hub.flow.hold(after_bytes=light.WEIGHT_BYTES // 2)
    serve(
        space,
        warmup=PROBED,
        generation=says("second"),
        model={"uri": f"hf://{light.MODELS[1]}"},
        limits={"maxQueue": 7},
    )
    space.wait_for("smol", "Downloading")
    assert ask(old) == "first"
    hub.flow.release()
    assert [ask(pod) for pod in space.serving_pods("smol", 1)] == ["second"]
    assert history(space.status("smol")) == [(1, "Previous"), (2, "Failed"), (3, "Serving")]
