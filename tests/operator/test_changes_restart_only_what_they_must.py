from dataclasses import replace

import pytest

from tests.support.manifests import resource
from textgen_operator.observe.pods import Container, Exit
from textgen_operator.plan.spec_keys import model_key, template_key
from textgen_runtime.config.defaults import Defaults

UPGRADED = Defaults.model_validate({"runtimeImage": "textgen:9", "hub": {"endpoint": "https://mirror.example"}})
PRESET = {"presets": [{"name": "terse", "maxTokens": 9}]}


def test_an_idle_service_costs_no_write(serving):
    serving.wait(3600)
    assert serving.reconcile().idle


def test_what_others_add_and_respell_is_no_drift(serving):
    pod = serving.deployment["template"]["spec"]
    serving.deployment["template"]["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"] = "now"
    pod["containers"][0]["resources"]["limits"]["memory"] = "2048Mi"
    pod["containers"].insert(0, {"name": "mesh"})
    assert serving.reconcile().idle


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
    assert serving.reconcile().idle


def test_the_keys_are_those_of_earlier_releases():
    """If this fails, an upgrade to this release would inspect and restart every model."""
    service = resource(engine={"maxModelLen": 2048}, rollout={"drainSeconds": 60}, warmup={"builtin": False})
    assert (model_key(service), template_key(service, "c0ffee", None)) == ("b84aa36a9b", "2d085aa2b8")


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
    serving.deploy(revision="moved on", **change)
    pod = serving.deployment["template"]["spec"]
    assert (pod["containers"][0]["image"], "--revision=c0ffee" in pod["initContainers"][0]["command"]) == (
        "textgen:9",
        True,
    )
    assert (serving.state, serving.holding) == (("Pending", "StartingPod"), {"Available", "Progressing", "Reconciling"})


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

    waiting = serving.reconcile()
    assert not waiting.touch
    serving.wait(waiting.again_in)
    (again,) = serving.reconcile().touch
    assert again != touch

    serving.pods = [replace(serving.ready_pod(), reload=again)]
    serving.wait(60)
    assert not serving.reconcile().touch
    assert serving.state == ("Ready", "Serving")


def test_a_pod_that_never_comes_to_a_verdict_is_not_nudged_for_ever(serving):
    serving.write(generation=PRESET)
    nudges = 0
    for _ in range(100):
        nudges += len(serving.reconcile().touch)
        serving.wait(5)
    assert (nudges, serving.reconcile().again_in) == (6, None)
    assert "kubectl logs -n team pod -c runtime" in serving.status.message


def test_an_unknown_key_has_the_pod_read_its_secret_once(serving):
    serving.pods = [replace(serving.ready_pod(unknown_keys=1), reload=serving.pods[0].reload)]
    assert len(serving.reconcile().touch) == 1
    assert serving.reconcile().idle


def test_removing_the_restart_annotation_changes_nothing(serving):
    serving.deploy(annotations={"textgen.dev/restart": "1"})
    serving.pods = [serving.ready_pod("new")]
    serving.reconcile()
    template = serving.deployment["template"]
    for annotations in ({}, {"textgen.dev/restart": "1"}):
        assert not serving.deploy(annotations=annotations).apply
    serving.deploy(annotations={"textgen.dev/restart": "2"})
    assert serving.deployment["template"] != template
