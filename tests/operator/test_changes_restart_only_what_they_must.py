from dataclasses import replace

import pytest

from tests.support.manifests import resource
from textgen_operator.kube.objects import Kind
from textgen_operator.memory import model_key, template_key
from textgen_operator.observe.pods import Container, Exit
from textgen_operator.plan import Plan
from textgen_runtime.config.defaults import Defaults

UPGRADED = Defaults.model_validate({"runtimeImage": "textgen:9", "hub": {"endpoint": "https://mirror.example"}})
PRESET = {"presets": [{"name": "terse", "maxTokens": 9}]}


def test_an_idle_service_costs_no_write(serving):
    serving.wait(3600)
    assert serving.reconcile() == Plan()


def test_what_others_add_and_respell_is_no_drift(serving):
    pod = serving.deployment["template"]["spec"]
    serving.deployment["template"]["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"] = "now"
    pod["containers"][0]["resources"]["limits"]["memory"] = "2048Mi"
    pod["containers"].insert(0, {"name": "mesh"})
    assert serving.reconcile() == Plan()


def test_an_edit_by_hand_is_undone_with_the_kept_template(serving):
    serving.defaults = UPGRADED
    serving.deployment["template"]["spec"]["containers"][0]["image"] = "edited"
    serving.reconcile()
    assert serving.deployment["template"]["spec"]["containers"][0]["image"] == "textgen:0.2.0"


def test_a_field_that_the_user_dropped_is_dropped(serving):
    serving.write(service={"annotations": {"a": "b"}})
    serving.reconcile()
    serving.write()
    (applied,) = serving.reconcile().apply
    assert "a" not in applied["metadata"]["annotations"]


def test_an_operator_upgrade_writes_nothing(serving):
    serving.defaults = UPGRADED
    assert serving.reconcile() == Plan()


def test_the_keys_are_those_of_earlier_releases():
    """If this fails, an upgrade to this release would inspect and restart every model."""
    service = resource(engine={"maxModelLen": 2048}, rollout={"drainSeconds": 60}, warmup={"builtin": False})
    assert (model_key(service), template_key(service, "c0ffee")) == ("b84aa36a9b", "2d085aa2b8")


@pytest.mark.parametrize(
    "change",
    [
        {"replicas": 5},
        {"generation": PRESET},
        {"limits": {"maxQueue": 1}},
        {"guided": {"maxAttempts": 1}},
        {"service": {"port": 8080}},
        {"rollout": {"maxUnavailable": 1}},
    ],
    ids=str,
)
def test_a_live_change_keeps_the_pods_even_after_an_upgrade(serving, change):
    template, serving.defaults = serving.deployment["template"], UPGRADED
    serving.write(**change)
    assert serving.reconcile().apply
    assert serving.deployment["template"] == template


@pytest.mark.parametrize(
    "change",
    [
        {"engine": {"maxModelLen": 512}},
        {"rollout": {"drainSeconds": 5}},
        {"warmup": {"builtin": False}},
        {"annotations": {"textgen.dev/restart": "1"}},
    ],
    ids=str,
)
def test_a_change_of_the_pod_replaces_it_and_brings_the_upgrade(serving, change):
    serving.defaults = UPGRADED
    serving.write(**change)
    assert Kind.JOB not in map(Kind.of, serving.reconcile().apply)
    assert serving.status.resolved.runtime_image == "textgen:9"
    assert (serving.state, serving.holding) == (("Pending", "StartingPod"), {"Available", "Progressing"})


def test_a_crash_after_an_upgrade_brings_no_rollout(serving):
    serving.defaults = UPGRADED
    serving.pods = [serving.pod(containers={"runtime": Container(exit=Exit(code=1))})]
    assert not serving.reconcile().apply
    assert serving.state == ("Failed", "RuntimeCrashed")


def test_a_service_that_never_served_takes_the_mended_defaults(deployed):
    deployed.pods = [deployed.pod(containers={"engine": Container(waiting_reason="ErrImagePull")})]
    assert not deployed.reconcile().apply
    deployed.defaults = Defaults.model_validate({"engines": {"vllm/cpu": {"image": "mended:v0.30.0"}}})
    deployed.reconcile()
    assert deployed.status.resolved.engine_image == "mended:v0.30.0"


def test_a_pod_is_nudged_until_it_has_read_a_new_preset(serving):
    serving.write(generation=PRESET)
    (touch,) = serving.reconcile().touch
    assert (serving.state, serving.condition().status) == (("Ready", "Reloading"), "False")
    serving.pods = [replace(serving.pods[0], reload=touch.value)]

    waiting = serving.reconcile()
    assert not waiting.touch
    serving.wait(waiting.again_in)
    (again,) = serving.reconcile().touch
    assert again.value != touch.value

    serving.pods = [replace(serving.ready_pod(), reload=again.value)]
    serving.wait(60)
    assert not serving.reconcile().touch
    assert serving.state == ("Ready", "Serving")


def test_an_unknown_key_has_the_pod_read_its_secret_once(serving):
    serving.pods = [replace(serving.ready_pod(unknown_keys=1), reload=serving.pods[0].reload)]
    (touch,) = serving.reconcile().touch
    serving.pods = [replace(serving.pods[0], reload=touch.value)]
    assert serving.reconcile() == Plan()


def test_a_spec_that_cannot_be_served_changes_no_child(serving):
    serving.write(engine={"extraArgs": ["--por=1"]}, replicas=0)
    steps = serving.reconcile()
    assert not steps.apply
    assert (serving.state, serving.holding) == (("Degraded", "InvalidSpec"), {"Available"})


def test_nothing_is_made_beside_a_stranger(world):
    world.strangers = [{"kind": "Deployment", "metadata": {"name": "smol"}}]
    steps = world.reconcile()
    assert (steps.apply, world.state) == ([], ("Failed", "NameConflict"))
    assert steps.again_in


def test_a_service_that_is_created_again_waits_for_its_namesakes_children_without_failing(serving):
    serving.strangers = [serving.children.pop(Kind.DEPLOYMENT)]
    serving.pods = []
    assert not serving.reconcile().apply
    assert serving.state == ("Pending", "WaitingForDeletion")
