import pytest

from tests.operator.changes import CRASHING, LABELLED, prompt, prompts, serving_on
from tests.support.simulation import MISSING_IMAGE, MISSING_MODEL
from textgen_operator.kube.objects import Kind
from textgen_operator.observe.pods import Container, Pod
from textgen_runtime.config.defaults import Defaults

AUTH = {"auth": {"apiKeysSecretRef": {"name": "keys"}}}


@pytest.fixture
def cluster():
    """One pod serves on the one device."""
    return serving_on()


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        ({"engine": {"extraArgs": ["--por=1"]}}, "InvalidSpec"),
        ({"warmup": {"probes": [{"name": "a", "prompt": "b", "expectRegex": "("}]}}, "InvalidSpec"),
        ({"storage": {"type": "NodeCache"}}, "InvalidSpec"),
        ({"model": {"uri": "pvc://absent/model"}}, "ClaimNotFound"),
        ({"model": {"uri": MISSING_MODEL}}, "ModelNotFound"),
        ({"engine": {"image": MISSING_IMAGE}}, "ImagePullFailed"),
        ({"accelerator": {"type": "nvidia", "count": 8}}, "WaitingForDevice"),
        (CRASHING, "EngineCrashed"),
        ({"podTemplate": {"spec": {"containers": [{"name": "engine", "ports": [{"typo": 1}]}]}}}, "ChildRejected"),
    ],
    ids=str,
)
def test_replicas_limits_keys_and_repairs_apply_whatever_else_is_wrong(mistake, reason):
    cluster = serving_on(devices=4)
    cluster.refuses = lambda sent: sent["kind"] == "Deployment" and "typo" in str(sent["spec"]) and "no such field"
    cluster.write(**mistake)
    cluster.until(reason)
    cluster.delete(Kind.SERVICE)
    cluster.write(
        {"textgen.dev/reload": "1"}, replicas=2, limits={"maxQueue": 7}, service={"port": 81}, **AUTH, **mistake
    )
    assert cluster.run(200) >= 1
    assert (cluster.state, prompts(cluster)) == (("Degraded", reason), ["first"] * 2)
    assert {pod.variant.keys for pod in cluster.ready} == {"keys"}
    assert all('"maxQueue":7' in cluster.settings_of[pod.name] for pod in cluster.ready)
    assert cluster.child(Kind.SERVICE)["spec"]["ports"][0]["port"] == 81


def test_a_service_on_a_node_cache_goes_on_when_the_chart_turns_that_off(world):
    world.defaults = Defaults.model_validate({"nodeCache": {"root": "/cache"}})
    world.deploy(storage={"type": "NodeCache"})
    world.pods, world.defaults = [world.ready_pod()], Defaults()
    template = world.deployment["template"]
    world.reconcile()
    steps = world.deploy(annotations={"textgen.dev/reload": "1"}, storage={"type": "NodeCache"}, replicas=3)
    assert (world.deployment["template"], world.deployment["replicas"], len(steps.touch)) == (template, 3, 1)
    assert "nodeCache.root" in world.status.message


@pytest.mark.parametrize("rollout", [{}, {"maxUnavailable": 0}, {"surgeWaitSeconds": 3600}], ids=str)
def test_keys_are_enforced_under_a_full_quota_and_the_rollout_still_ends(rollout):
    cluster = serving_on(devices=9, quota=1)
    cluster.write(**LABELLED, rollout=rollout)
    cluster.run(60)
    cluster.write(**LABELLED, **AUTH, rollout=rollout)
    cluster.until("Serving", within=300)
    (pod,) = cluster.servers
    assert (pod.variant.keys, cluster.template_of(pod)["metadata"]["labels"]["team"]) == ("keys", "a")


def test_a_pod_that_cannot_be_given_keys_is_closed_and_not_lost(cluster):
    cluster.token_works = False
    cluster.write(**AUTH, **prompt("first"))
    assert (cluster.run(600), cluster.ready[0].runtime.closed, cluster.status.phase) == (1, True, "Failed")
    assert "let no one in" in cluster.status.message
    cluster.write(**prompt("first"))
    assert (cluster.run(30), cluster.ready[0].runtime.closed, cluster.state) == (1, False, ("Ready", "Serving"))


def test_a_pod_is_closed_if_a_policy_refuses_every_change_to_the_deployment(cluster):
    cluster.refuses = lambda sent: sent["kind"] == "Deployment" and "frozen"
    cluster.write(**AUTH, **prompt("first"))
    cluster.run(30)
    assert (cluster.ready[0].runtime.closed, cluster.state) == (True, ("Failed", "ChildRejected"))
    assert cluster.reconcile().idle


def test_a_pod_is_closed_if_the_preflight_for_its_keys_never_ends(serving):
    serving.write(**AUTH)
    for seconds in (0, 600, 30):
        assert not any('"closed":true' in text for text in serving.files.values())
        serving.wait(seconds)
        serving.reconcile()
    assert '"closed":true' in serving.files[serving.pods[0].variant.live_file]


def test_a_keys_volume_from_the_pod_template_follows_auth_to_another_secret(cluster):
    for name in ("keys", "other"):
        volume = {"name": "api-keys", "secret": {"secretName": name, "defaultMode": 288}}
        cluster.write(auth={"apiKeysSecretRef": {"name": name}}, podTemplate={"spec": {"volumes": [volume]}})
        cluster.until("Serving")
        assert [pod.variant.keys for pod in cluster.servers] == [name]


def test_an_outage_is_explained_even_while_the_spec_has_a_failure_of_its_own(cluster):
    cluster.write(**CRASHING)
    cluster.until("RolledBack")
    cluster.token_works = False
    cluster.write(**CRASHING, **AUTH)
    cluster.run(60)
    assert "the token has expired" in cluster.status.message


def test_a_pod_that_does_not_confirm_being_closed_is_stopped(serving):
    serving.write(**AUTH)
    serving.reconcile()
    pull_failure = {"engine": Container(waiting_reason="ErrImagePull")}
    serving.pods.append(Pod(name="job", job=next(iter(serving.jobs)), containers=pull_failure))
    allowed = []
    for _ in range(2):
        serving.reconcile()
        allowed.append(serving.deployment["strategy"]["rollingUpdate"]["maxUnavailable"])
        serving.wait(30)
    assert allowed == [0, 1]
