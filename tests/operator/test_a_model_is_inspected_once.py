import pytest

from textgen_operator.kube.objects import Kind
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.protocol.weights import Failure, Reason

NOT_FOUND = Failure.of(Reason.MODEL_NOT_FOUND, "no such model")
UNREACHABLE = Failure.of(Reason.HUB_UNREACHABLE, "no answer")


def test_no_pod_is_made_before_the_revision_is_known(world):
    assert world.reconcile().applied == ["ConfigMap", "Service", "Job"]
    assert world.state == ("Pending", "Inspecting")
    assert not world.reconcile().apply


def test_the_pods_fetch_the_resolved_commit_and_the_job_goes(deployed):
    assert "--revision=c0ffee" in deployed.deployment["template"]["spec"]["initContainers"][0]["command"]
    assert deployed.status.resolved.revision == "c0ffee"
    assert not deployed.jobs


@pytest.mark.parametrize("kind", [Kind.CONFIG_MAP, Kind.DEPLOYMENT, Kind.CONTROLLER_REVISION])
def test_the_commit_and_the_template_outlive_any_child(serving, kind):
    before, serving.defaults = serving.deployment, Defaults(runtime_image="textgen:9")
    serving.delete(kind)
    assert serving.reconcile().applied == [kind.title]
    assert (serving.deployment, serving.history) == (before, [(1, "Serving")])


def test_a_failure_is_retried_later_each_time_and_status_does_not_blink(world):
    world.reconcile()
    delays = []
    for _ in range(7):
        world.end_job(failure=NOT_FOUND)
        waiting = world.reconcile()
        assert not waiting.apply
        delays.append(waiting.again_in)
        world.wait(waiting.again_in)
        assert world.reconcile().applied == ["Job"]
        world.reconcile()
        assert len(world.jobs) == 2
    assert delays == [15, 30, 60, 120, 240, 300, 300]
    assert world.events == ["Inspecting", "ModelNotFound"]

    world.end_job()
    world.reconcile()
    assert world.state == ("Pending", "StartingPod")


def test_a_passing_failure_is_failed_only_when_it_lasts(world):
    phases = []
    for _ in range(3):
        world.reconcile()
        world.end_job(failure=UNREACHABLE)
        world.wait(world.reconcile().again_in)
        phases.append(world.status.phase)
    assert phases == ["Pending", "Pending", "Failed"]


def test_a_mended_spec_is_tried_at_once(world):
    world.reconcile()
    world.end_job(failure=NOT_FOUND)
    world.reconcile()
    world.write(model={"credentialsSecretRef": {"name": "hub"}})
    steps = world.reconcile()
    assert (steps.applied, len(steps.prune)) == (["Job"], 1)


def test_a_job_whose_pod_was_removed_is_tried_again(world):
    world.reconcile()
    world.end_job()
    world.pods = []
    world.wait(world.reconcile().again_in)
    assert world.state == ("Pending", "Interrupted")
    assert world.reconcile().applied == ["Job"]


def test_the_old_model_serves_and_scales_while_the_new_one_is_not_found(serving):
    template = serving.deployment["template"]
    serving.write(model={"uri": "hf://no/model"}, replicas=3)
    serving.reconcile()
    serving.end_job(failure=NOT_FOUND)
    serving.reconcile()
    assert (serving.state, serving.holding) == (("Degraded", "ModelNotFound"), {"Available", "Stalled"})
    assert (serving.deployment["template"], serving.deployment["replicas"]) == (template, 3)

    serving.write()
    serving.reconcile()
    assert (serving.state, serving.deployment["template"], serving.jobs) == (("Ready", "Serving"), template, {})


@pytest.mark.parametrize(
    ("storage", "state"),
    [
        pytest.param({"type": "Volume", "accessMode": "ReadWriteMany"}, ("Fetching", "Downloading"), id="in a Job"),
        pytest.param({}, ("Pending", "Preflight"), id="in the new pod"),
    ],
)
def test_a_change_that_is_taken_back_in_mid_download_keeps_the_revision_that_serves(serving, storage, state):
    template = serving.deployment["template"]
    serving.write(model={"uri": "hf://org/next"}, storage=storage)
    serving.reconcile()
    serving.end_job(revision="next")
    serving.reconcile()
    assert not serving.reconcile().apply
    assert serving.state == state

    serving.write()  # Asked again, the hub might be down or name a newer commit.
    serving.reconcile()
    assert (serving.state, serving.deployment["template"], serving.jobs) == (("Ready", "Serving"), template, {})


def test_a_model_that_is_refused_after_its_inspection_is_not_inspected_again(world):
    world.deploy(accelerator={"type": "nvidia", "memory": "256Mi"})
    world.wait(3600)
    assert world.reconcile().idle
