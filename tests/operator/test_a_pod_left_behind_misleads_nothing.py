"""Kubernetes keeps a pod that the kubelet has evicted or refused until someone deletes it."""

import pytest

from tests.operator.changes import LABELLED
from tests.support.simulation import Simulation
from textgen_operator.observe.pods import Container, parse_pod

NO_DISK = "The node was low on resource: ephemeral-storage."
NO_DEVICE = "Allocate failed due to no healthy devices present"
DISRUPTED = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet", "message": NO_DISK}
KILLED = {"phase": "Failed", "reason": "Evicted", "message": NO_DISK, "conditions": [DISRUPTED]}
STOPPED = {"phase": "Succeeded", "conditions": [DISRUPTED]}
REFUSED = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": f"Pod was rejected: {NO_DEVICE}"}
each_ending = pytest.mark.parametrize("status", [KILLED, STOPPED, REFUSED], ids=["killed", "stopped", "refused"])


def leave_behind(world, status):
    """A pod of the current template ends now. One that was admitted has run for long."""
    template, now, name = world.deployment["template"], world.now.isoformat(), f"ended-{len(world.pods)}"
    conditions = [each | {"lastTransitionTime": now} for each in status.get("conditions", [])]
    metadata = {"name": name, "uid": name, "creationTimestamp": "2020-01-01T00:00:00Z" if conditions else now}
    pod = {"metadata": template["metadata"] | metadata, "spec": template["spec"] | {"nodeName": "gpu-1"}}
    world.pods.append(parse_pod(pod | {"status": status | {"conditions": conditions}}))
    return world.reconcile()


def pulling(world):
    return world.pod("next", containers=dict.fromkeys(("fetch", "runtime", "engine"), Container()), created=world.now)


@pytest.mark.parametrize(
    ("status", "reason", "words"),
    [
        (KILLED, "Evicted", f"was evicted, and is being replaced: {NO_DISK}"),
        (STOPPED, "Evicted", f"was evicted, and is being replaced: {NO_DISK}"),
        ({"phase": "Succeeded"}, "Evicted", "the kubelet stopped it"),
        (REFUSED, "RefusedByNode", f"the node gpu-1 refused a pod, which is being replaced: {NO_DEVICE}"),
    ],
)
def test_its_end_explains_a_start_only_for_a_while(deployed, status, reason, words):
    deployed.pods = [pulling(deployed)]
    steps = leave_behind(deployed, status)
    assert (deployed.state, steps.again_in) == (("Pending", reason), 30)
    assert words in deployed.status.message
    deployed.wait(steps.again_in)
    deployed.reconcile()
    assert deployed.state == ("Pending", "StartingPod")


def test_the_latest_end_is_the_one_that_is_told(deployed):
    for status, reason in ((KILLED, "Evicted"), (REFUSED, "RefusedByNode")):
        deployed.wait(5)
        leave_behind(deployed, status)
        deployed.pods.reverse()
        assert deployed.condition().reason == reason


def test_a_refusal_is_told_while_another_replica_serves(serving):
    serving.deploy(replicas=2)
    leave_behind(serving, REFUSED)
    assert serving.state == ("Degraded", "RefusedByNode")


@each_ending
def test_requests_are_held_until_the_only_pod_is_replaced(status):
    world = Simulation()
    world.write(routing={})
    world.until("Serving")
    world.pods = [pod for pod in world.pods if pod not in world.servers]
    leave_behind(world, status)
    world.traffic.step()
    assert world.traffic.config.unavailable is None


@each_ending
def test_a_service_that_is_stopped_says_so(serving, status):
    leave_behind(serving, status)
    assert serving.state == ("Ready", "Serving")
    serving.write(replicas=0)
    del serving.pods[0]
    serving.reconcile()
    assert (serving.state, "Ready" in serving.holding) == (("Stopped", "ScaledToZero"), True)


@each_ending
def test_requests_are_held_through_a_slow_wake(status):
    world = Simulation()
    world.write(autoscaling={"zeroAfterSeconds": 30})
    world.until("Serving")
    leave_behind(world, status)
    world.until("Idle")
    world.run(60)
    world.traffic.load = 1
    world.until("Waking")
    world.pods = [*(pod for pod in world.pods if pod not in world.servers), pulling(world)]
    world.wait(90)
    world.reconcile()
    assert (world.condition().reason, world.traffic.config.unavailable) == ("Waking", None)


@each_ending
def test_the_settings_of_its_revision_are_not_kept_for_it(serving, status):
    leave_behind(serving, status)
    old_file = serving.pods[0].variant.live_file
    serving.deploy(**LABELLED)
    serving.pods[0] = serving.ready_pod("new")
    serving.reconcile()
    assert serving.state == ("Ready", "Serving")
    assert old_file not in serving.files


@pytest.mark.parametrize("status", [KILLED, STOPPED], ids=["killed", "stopped"])
def test_a_candidate_whose_pods_are_evicted_again_and_again_is_given_up(serving, status):
    serving.deploy(**LABELLED)
    serving.pods = []
    for state in ("Candidate", "Failed"):
        leave_behind(serving, status)
        assert serving.history[-1] == (2, state)
    assert NO_DISK in serving.status.history[-1].message


def test_a_candidate_outlasts_a_burst_of_refusals_but_not_half_a_minute_of_them(serving):
    serving.deploy(**LABELLED)
    serving.pods = []
    for seconds, state in ((0, "Candidate"), (0, "Candidate"), (29, "Candidate"), (1, "Failed")):
        serving.wait(seconds)
        leave_behind(serving, REFUSED)
        assert serving.history[-1] == (2, state)
    assert f"RefusedByNode: its pods are refused again and again: {NO_DEVICE}" in serving.status.history[-1].message


def test_refusals_between_which_a_pod_was_admitted_do_not_add_up(serving):
    serving.deploy(**LABELLED)
    serving.pods = []
    for number in range(2):
        leave_behind(serving, REFUSED)
        serving.pods.append(serving.pod(f"admitted-{number}", created=serving.now))
        serving.reconcile()
        serving.wait(300)
    assert serving.history[-1] == (2, "Candidate")
