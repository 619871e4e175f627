import json
from dataclasses import replace

import pytest

from tests.operator.changes import CRASHING, LABELLED, prompt, prompts, serving_on
from tests.support.simulation import CRASHES, FAILS_PROBES, MISSING_IMAGE, MISSING_MODEL
from textgen_operator.kube.objects import Kind, named
from textgen_operator.observe.children import Rejection
from textgen_operator.observe.pods import Container, Exit, parse_pod
from textgen_runtime.config.defaults import Defaults

HASTY = {"maxSurge": 0, "maxUnavailable": 1}


@pytest.fixture
def cluster():
    """One pod serves on the one device."""
    return serving_on()


@pytest.mark.parametrize("rollout", [{}, HASTY], ids=["by default", "even if pods may be missing"])
@pytest.mark.parametrize(
    ("change", "token_works", "reason"),
    [
        ({"engine": {"image": MISSING_IMAGE}}, True, "ImagePullFailed"),
        ({"model": {"uri": MISSING_MODEL}}, True, "ModelNotFound"),
        (LABELLED, False, "BadCredentials"),
    ],
    ids=["image", "model", "token"],
)
def test_what_a_preflight_can_tell_costs_no_pod_and_neither_does_the_revert(
    cluster, change, token_works, reason, rollout
):
    (pod,), cluster.token_works = cluster.ready, token_works
    cluster.write(**change, rollout=rollout)
    assert (cluster.run(600), cluster.state) == (1, ("Degraded", reason))
    cluster.write(**prompt("first"))
    cluster.until("Serving", within=5)
    assert ([each.name for each in cluster.servers], cluster.jobs) == ([pod.name], {})


def test_a_failed_preflight_goes_on_by_itself_once_its_cause_is_mended(cluster):
    cluster.token_works = False
    cluster.write(**LABELLED)
    cluster.until("BadCredentials")
    assert cluster.history == [(1, "Serving"), (2, "Failed")]
    cluster.token_works = True
    cluster.until("Serving")
    assert cluster.history == [(1, "Previous"), (2, "Serving")]


def test_weights_on_a_volume_need_no_token(cluster):
    cluster.write(storage={"type": "Volume"})
    cluster.until("Serving")
    cluster.token_works = False
    cluster.write(storage={"type": "Volume"}, **LABELLED)
    cluster.until("MakingRoom")


def test_a_crash_on_the_device_is_followed_by_the_last_good_revision_with_its_settings(cluster):
    commit = cluster.status.resolved.revision
    cluster.branch += 1
    cluster.write(model={"uri": "hf://org/next"}, **CRASHING, **prompt("second"))
    cluster.until("RollingBack")
    assert cluster.condition("Available").reason == "Outage"
    cluster.until("RolledBack", within=40)
    assert (cluster.status.phase, prompts(cluster), cluster.status.resolved.revision) == ("Degraded", ["first"], commit)
    assert cluster.history == [(1, "Serving"), (2, "Failed")]
    assert "EngineCrashed: the engine container" in cluster.status.message


@pytest.mark.parametrize(
    ("change", "retried"),
    [
        ({"annotations": {"textgen.dev/restart": "1"}}, True),
        (LABELLED, True),
        ({"replicas": 2, "limits": {"maxQueue": 1}}, False),
        ({}, False),
    ],
    ids=["restart", "another spec", "scaling and limits", "an upgrade alone"],
)
def test_a_revision_that_was_rolled_back_is_tried_again_only_on_request(cluster, change, retried):
    cluster.write(**CRASHING)
    cluster.until("RolledBack")
    cluster.defaults = Defaults(runtime_image="textgen:9")
    cluster.write(**CRASHING | change)
    assert cluster.run(600) == (0 if retried else 1)
    assert cluster.state == ("Degraded", "RolledBack")


def test_going_back_to_the_serving_spec_after_a_retry_restarts_nothing(cluster):
    for annotations in ({}, {"textgen.dev/restart": "1"}):
        cluster.write(annotations, **CRASHING)
        cluster.run(300)
    cluster.write({"textgen.dev/restart": "1"}, **prompt("first"))
    assert (cluster.run(300), cluster.state) == (1, ("Ready", "Serving"))


def test_a_failed_restart_is_taken_back_by_the_earlier_manifest(cluster):
    cluster.write({"textgen.dev/restart": "1"})
    cluster.until("Serving")
    cluster.defaults = Defaults.model_validate({"engines": {"vllm/nvidia": {"extraArgs": [CRASHES]}}})
    cluster.write({"textgen.dev/restart": "2"})
    cluster.until("RolledBack")
    cluster.write({"textgen.dev/restart": "1"})
    assert (cluster.run(300), cluster.state) == (1, ("Ready", "Serving"))


def test_a_passing_mistake_in_the_chart_does_not_retry_a_revision_that_was_rolled_back(cluster):
    cluster.write(**CRASHING)
    cluster.until("RolledBack")
    cluster.defaults = Defaults.model_validate({"engines": {"vllm/nvidia": {"extraArgs": ["--port=1"]}}})
    cluster.until("InvalidSpec")
    cluster.defaults = Defaults()
    assert (cluster.run(300), cluster.state) == (1, ("Degraded", "RolledBack"))


def unready(name):
    return {"name": name, "state": {"running": {"startedAt": "2026-01-01T00:00:00Z"}}}


OURS_READY = [{"name": "runtime", "ready": True}, {"name": "engine", "ready": True}]
SCHEDULED = {"type": "PodScheduled", "status": "True"}
CONTAINERS_READY = {"type": "ContainersReady", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}


@pytest.mark.parametrize(
    ("spec", "status"),
    [
        ({"schedulerName": "culprit"}, {}),
        ({"readinessGates": [{"conditionType": "culprit"}]}, {"conditions": [SCHEDULED, CONTAINERS_READY]}),
        (
            {"containers": [{"name": "culprit", "image": "a"}]},
            {"conditions": [SCHEDULED], "containerStatuses": [*OURS_READY, unready("culprit")]},
        ),
        (
            {"initContainers": [{"name": "culprit", "image": "a"}]},
            {"conditions": [SCHEDULED], "initContainerStatuses": [unready("culprit")]},
        ),
    ],
    ids=lambda value: next(iter(value), ""),
)
def test_a_candidate_that_waits_for_ever_with_no_error_is_given_up(serving, spec, status):
    serving.deploy(podTemplate={"spec": spec})
    template = serving.deployment["template"]
    metadata = template["metadata"] | {"name": "new", "uid": "p2", "creationTimestamp": serving.now.isoformat()}
    serving.pods = [parse_pod(template | {"metadata": metadata, "status": status})]
    for seconds, state in ((30, "Candidate"), (1800, "Candidate"), (120, "Failed")):
        serving.wait(seconds)
        serving.reconcile()
        assert serving.history[-1] == (2, state)
    assert "culprit" in serving.status.history[-1].message


def test_a_candidate_that_fails_on_a_spare_device_costs_nothing_and_holds_up_no_scaling():
    cluster = serving_on(devices=3)
    cluster.write(**CRASHING)
    assert (cluster.run(300), cluster.state) == (1, ("Degraded", "EngineCrashed"))
    cluster.write(**CRASHING, replicas=3)
    assert (cluster.run(60), prompts(cluster)) == (1, ["first"] * 3)


def test_a_candidate_that_finds_no_place_after_a_pod_went_for_it_is_given_up(cluster):
    cluster.write(accelerator={"type": "nvidia", "count": 8}, rollout=HASTY)
    cluster.until("RolledBack", within=200)
    assert "WaitingForDevice" in cluster.status.message


def test_an_evicted_pod_comes_back_as_it_was_while_the_change_is_failing(cluster):
    cluster.write(engine={"image": MISSING_IMAGE}, **prompt("second"))
    cluster.until("ImagePullFailed")
    cluster.evict(*cluster.ready)
    cluster.run(40)
    assert prompts(cluster) == ["first"]


def test_settings_travel_with_the_model_that_they_were_written_for():
    cluster, seen = serving_on(devices=2), set()
    cluster.write(model={"uri": "hf://org/next"}, **prompt("second"))
    for _ in range(20):
        cluster.tick()
        models = ["org/next" in json.dumps(cluster.template_of(pod)) for pod in cluster.ready]
        seen |= set(zip(models, prompts(cluster), strict=True))
    assert seen == {(False, "first"), (True, "second")}


@pytest.mark.parametrize("evicted_after", [0, 60], ids=["before any verdict", "after it"])
def test_settings_that_fail_the_probes_reach_neither_old_nor_new_pods(cluster, evicted_after):
    cluster.write(**prompt(FAILS_PROBES), limits={"maxQueue": 7})
    cluster.reconcile()
    cluster.run(evicted_after)
    cluster.evict(*cluster.ready)
    cluster.run(60)
    assert (cluster.state, prompts(cluster)) == (("Degraded", "ConfigRejected"), ["first"])
    assert cluster.history == [(1, "Serving"), (2, "Failed")]
    assert [json.loads(text)["limits"] for text in cluster.files.values()] == [{"maxQueue": 7}]


def test_settings_that_no_pod_has_confirmed_keep_their_fallback(serving):
    serving.pods = [replace(serving.pods[0], answer=None)]  # as behind a NetworkPolicy
    serving.deploy(**prompt("second"))
    serving.reconcile()
    assert (serving.state, serving.history) == (("Ready", "Serving"), [(1, "Serving"), (2, "Candidate")])
    assert sorted("second" in text for text in serving.files.values()) == [False, True]


def test_an_earlier_spec_gets_the_commit_that_it_had(cluster):
    commits = []
    for model in ("hf://org/a", "hf://org/b", "hf://org/a"):
        cluster.branch += 1
        cluster.write(model={"uri": model})
        cluster.until("Serving")
        commits += map(cluster.commit_of, cluster.ready)
    assert commits == ["commit-2", "commit-3", "commit-2"]
    assert cluster.history == [(1, "Previous"), (3, "Previous"), (4, "Serving")]


def test_ten_revisions_are_kept_and_the_serving_one_among_them(cluster):
    for number in range(15):
        cluster.write(**prompt(f"{FAILS_PROBES} {number}"))
        cluster.run(15)
    assert cluster.history == [(1, "Serving"), *((number, "Failed") for number in range(8, 17))]
    assert len(cluster.all(Kind.CONTROLLER_REVISION)) == 10


@pytest.mark.parametrize(
    ("change", "goes_on"),
    [
        (LABELLED, True),
        ({"engine": {"image": MISSING_IMAGE}}, False),
        ({"model": {"credentialsSecretRef": {"name": "token"}}}, False),
        ({"engine": {"image": "other:v0.30.0"}, "rollout": HASTY}, True),
    ],
    ids=["nothing is new", "a new image", "a token", "an outage is accepted"],
)
def test_a_preflight_that_the_quota_has_no_room_for_is_skipped_only_where_that_is_safe(
    serving, change, goes_on, monkeypatch
):
    template, observe = serving.deployment["template"], serving.observe
    full = "exceeded quota: q, requested: pods=1, used: pods=1, limited: pods=1"

    def refused():
        seen = observe()
        return replace(seen, jobs=[replace(job, rejection=Rejection(job.name, full, job.created)) for job in seen.jobs])

    monkeypatch.setattr(serving, "observe", refused)
    serving.write(**change)
    serving.reconcile()
    serving.reconcile()
    assert (serving.deployment["template"] != template) is goes_on
    assert goes_on or "rollout.maxUnavailable: 1" in serving.status.message


def test_a_preflight_takes_no_device_claim_or_gate_and_tries_every_image(serving):
    pod = {
        "nodeSelector": {"pool": "gpu"},
        "schedulingGates": [{"name": "gate"}],
        "containers": [{"name": "logs", "image": "shipper:1", "volumeMounts": [{"name": "out", "mountPath": "/out"}]}],
        "volumes": [{"name": "out", "persistentVolumeClaim": {"claimName": "out"}}],
    }
    serving.write(accelerator={"type": "nvidia"}, storage={"type": "Volume"}, podTemplate={"spec": pod})
    serving.reconcile()
    (job,) = serving.jobs.values()
    spec = job["spec"]["template"]["spec"]
    assert not any(
        word in json.dumps(spec["containers"] + spec["volumes"]) for word in ("nvidia.com", "claimName", "gate")
    )
    assert (spec["nodeSelector"], "schedulingGates" in spec) == ({"pool": "gpu"}, False)
    assert '"revision":"c0ffee"' in named(spec["initContainers"], "fetch")["command"][-1]

    serving.end_job()
    lacks_true = Container(exit=Exit(code=128, reason="StartError"))
    serving.pods[-1] = replace(serving.pods[-1], containers={**serving.pods[-1].containers, "logs": lacks_true})
    serving.reconcile()
    assert named(serving.deployment["template"]["spec"]["containers"], "logs")
