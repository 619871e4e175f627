"""User ids, taints, node pools, autoscalers and IP families."""

import json
import re
from dataclasses import replace

import pytest

from tests.support.manifests import resource
from tests.support.simulation import Simulation
from textgen_operator.kube.objects import Kind
from textgen_operator.observe.events import no_node_because
from textgen_operator.observe.pods import Container
from textgen_operator.render import render
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.config.errors import SpecError

NVIDIA = {"type": "nvidia"}
ARCH = {"kubernetes.io/arch": "amd64", "example.com.node-restriction.kubernetes.io/tenant": "a"}
ZONE = {"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["a"]}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
SHARED = {"type": "Volume", "claimName": "models", "keepUnusedDays": 30}


def on_nodes(*terms):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": list(each)} for each in terms]}}}


PRODUCT = {"key": "nvidia.com/gpu.product", "operator": "Exists"}
POOL = {"nodeSelector": ARCH | {"pool": "gpu"}, "affinity": on_nodes([ZONE, PRODUCT])}


def pods_over_a_life(defaults, mode="ReadWriteMany", pod=POOL, **sections):
    """The spec of each kind of pod that a service on a bucket gets: at its start, in upkeep and in a change."""
    cluster, seen = Simulation(devices=2), {}
    cluster.defaults = defaults
    claim = {"metadata": {"name": "models"}, "spec": {"accessModes": [mode]}}
    cluster.add(Kind.CLAIM.header | claim)
    for more, seconds in (({"storage": SHARED}, 60), ({}, 1000)):
        cluster.write(model={"uri": "s3://models/tiny"}, podTemplate={"spec": pod}, **more, **sections)
        for _ in range(12):
            for each in cluster.tick().apply:
                if each["kind"] in ("Job", "Deployment"):
                    seen[each["metadata"]["labels"]["textgen.dev/component"]] = each["spec"]["template"]["spec"]
            cluster.wait(seconds // 10)
    return seen


@pytest.mark.parametrize("accelerator", ["nvidia", "amd", "ascend", "cpu"])
def test_without_fixed_ids_no_pod_or_job_names_one_or_needs_more_than_restricted(accelerator):
    pods = pods_over_a_life(Defaults(fixed_ids=False), accelerator={"type": accelerator})
    assert set(pods) == {"inspect", "fetch", "server", "sweep", "preflight", "check"}
    assert re.findall(r'"(runAsUser|runAsGroup|fsGroup|supplementalGroups|Unconfined)"', json.dumps(pods)) == []
    assert all(pod["securityContext"]["runAsNonRoot"] for pod in pods.values())


def test_without_fixed_ids_a_node_cache_is_refused():
    with pytest.raises(SpecError, match="fixedIds"):
        render(resource(storage={"type": "NodeCache"}), None, Defaults(fixed_ids=False, node_cache={"root": "/a/b"}))


def test_a_pod_that_nothing_gave_a_user_names_the_value(deployed):
    said = "container has runAsNonRoot and image will run as root"
    engine = Container(waiting_reason="CreateContainerConfigError", waiting_message=said)
    deployed.pods = [deployed.pod(containers={"engine": engine})]
    deployed.reconcile()
    assert "fixedIds: true" in deployed.status.message


@pytest.mark.parametrize(
    ("kind", "name", "vendors"),
    [("nvidia", "nvidia.com/mig-1g.10gb", "nvidia.com/gpu"), ("amd", "amd.com/cpx_nps4", "amd.com/gpu")],
)
def test_a_device_under_another_name_tolerates_the_vendors_taint_too(kind, name, vendors):
    objects = render(resource(accelerator={"type": kind, "resourceName": name}))
    pods = [each["spec"]["template"]["spec"] for each in objects if each["kind"] in ("Job", "Deployment")]
    assert [[each["key"] for each in pod["tolerations"]] for pod in pods] == [[vendors, name]] * 2


def test_jobs_that_need_no_device_leave_the_pool_and_keep_to_the_architecture_and_zone():
    pods = pods_over_a_life(Defaults(jobs={"nodeSelector": {"pool": "cpu"}}))
    for step in ("inspect", "fetch", "sweep", "check"):
        assert (pods[step]["nodeSelector"], pods[step]["affinity"]) == (ARCH | {"pool": "cpu"}, on_nodes([ZONE])), step
        assert pods[step]["tolerations"] == pods["server"]["tolerations"]
    assert pods["preflight"]["nodeSelector"] == pods["server"]["nodeSelector"] == POOL["nodeSelector"]


def test_a_job_may_go_anywhere_if_one_of_the_alternatives_names_only_devices():
    inspect = pods_over_a_life(Defaults(), pod={"affinity": on_nodes([ZONE], [PRODUCT])})["inspect"]
    assert inspect.keys().isdisjoint({"affinity", "nodeSelector"})


def test_a_job_stays_in_the_pool_with_a_volume_of_one_node_or_for_a_service_on_cpus():
    assert pods_over_a_life(Defaults(), mode="ReadWriteOnce")["sweep"]["nodeSelector"] == POOL["nodeSelector"]
    for sections in ({"model": {"uri": "pvc://models/tiny"}, "accelerator": NVIDIA}, {}):
        inspect = render(resource(podTemplate={"spec": POOL}, **sections))[0]
        assert inspect["spec"]["template"]["spec"]["nodeSelector"] == POOL["nodeSelector"]


def test_an_autoscaler_that_does_not_know_the_disk_of_an_empty_group_is_quoted_with_the_remedy(world):
    def word(*objections):
        message = f"pod didn't trigger scale-up: {', '.join(objections)}"
        return no_node_because([{"reason": "NotTriggerScaleUp", "message": message, "lastTimestamp": "2026-01-01"}])

    objections = ["1 Insufficient ephemeral-storage", "2 Insufficient nvidia.com/gpu"]
    assert word(*objections) == word(*reversed(objections))
    world.deploy(accelerator=NVIDIA)
    waiting = world.pod(unschedulable="0/2 nodes are available: 2 Insufficient nvidia.com/gpu.")
    world.pods = [replace(waiting, no_node_because=word(*objections))]
    world.reconcile()
    assert re.search(r"adds no node \(1 Insufficient eph.*node-template.*storage\.type Volume", world.status.message)


@pytest.mark.parametrize(
    ("service", "policy"),
    [
        ({}, "PreferDualStack"),
        ({"type": "LoadBalancer"}, "SingleStack"),
        ({"type": "LoadBalancer", "ipFamilyPolicy": "RequireDualStack"}, "RequireDualStack"),
    ],
)
def test_a_service_inside_the_cluster_has_each_ip_family(world, service, policy):
    world.deploy()
    world.deploy(service=service, auth={"open": True})
    assert world.child(Kind.SERVICE)["spec"].get("ipFamilyPolicy") == policy


def test_an_exposed_service_keeps_the_families_that_it_was_given_by_hand(world):
    world.deploy(service={"type": "LoadBalancer"}, auth={"open": True})
    world.child(Kind.SERVICE)["spec"]["ipFamilyPolicy"] = "PreferDualStack"
    world.reconcile()
    assert (world.child(Kind.SERVICE)["spec"]["ipFamilyPolicy"], world.reconcile().idle) == ("PreferDualStack", True)


def test_a_node_that_is_short_of_cpu_fails_no_liveness_probe_of_a_sound_pod(world):
    """Python may take minutes to start there, be it for the runtime or for the engine's probe."""
    world.deploy()
    probes = {each["name"]: each["livenessProbe"] for each in world.deployment["template"]["spec"]["containers"]}
    assert probes["engine"]["timeoutSeconds"] >= 300
    assert probes["runtime"]["initialDelaySeconds"] >= 120
