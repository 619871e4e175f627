"""The conditions by which Flux and Helm judge each state, and the manual's check for Argo CD, run in a real Lua."""

import json
import subprocess

import pytest
import yaml

from testbed import programs
from tests.support.manual import snippets
from tests.support.simulation import CRASHES, MISSING_IMAGE, MISSING_MODEL, Simulation
from textgen_operator.status.health import seconds_until_stalled

# The specs that are applied in turn, each until this reason; the conditions that Flux reads; and Argo CD's verdict.
STATES = {
    "starting": ([({}, "LoadingModel")], {"Reconciling"}, "Progressing"),
    "serving": ([({}, "Serving")], {"Ready"}, "Healthy"),
    "scaling": ([({}, "Serving"), ({"replicas": 2}, "ScalingUp")], {"Ready", "Reconciling"}, "Progressing"),
    "changing": ([({}, "Serving"), ({"engine": {"maxModelLen": 99}}, "Preflight")], {"Reconciling"}, "Progressing"),
    "waiting": (
        [({"accelerator": {"type": "nvidia", "count": 2}}, "WaitingForDevice")],
        {"Reconciling"},
        "Progressing",
    ),
    "stopped": ([({"replicas": 0}, "ScaledToZero")], {"Ready"}, "Healthy"),
    "no claim yet": ([({"model": {"uri": "pvc://later/model"}}, "ClaimNotFound")], {"Reconciling"}, "Progressing"),
    "no model": ([({"model": {"uri": MISSING_MODEL}}, "ModelNotFound")], {"Stalled"}, "Degraded"),
    "rolled back": ([({}, "Serving"), ({"engine": {"extraArgs": [CRASHES]}}, "RolledBack")], {"Stalled"}, "Degraded"),
}


def cluster_after(steps):
    cluster = Simulation(devices=2 if any("replicas" in sections for sections, _ in steps) else 1)
    for sections, reason in steps:
        cluster.write(**sections)
        cluster.until(reason)
    return cluster


def lua(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"[{lua(key)}] = {lua(each)}" for key, each in value.items()) + "}"
    return "{" + ", ".join(map(lua, value)) + "}" if isinstance(value, list) else json.dumps(value, ensure_ascii=False)


def argo_verdict(generation, status):
    (settings,) = (yaml.safe_load(each) for each in snippets("docs/platform.md", "yaml") if "health.textgen" in each)
    (check,) = settings.values()
    program = f"obj = {lua({'metadata': {'generation': generation}, 'status': status})}\n"
    program += f"print((function() {check} end)().status)"
    return subprocess.check_output([programs.lua(), "-"], input=program, text=True).strip()


@pytest.mark.parametrize("name", STATES)
def test_the_conditions_that_flux_and_helm_read(name):
    steps, holding, _ = STATES[name]
    assert cluster_after(steps).holding & {"Ready", "Reconciling", "Stalled"} == holding


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"model": {"uri": "pvc://later/model"}}, "ClaimNotFound"),
        ({"engine": {"image": MISSING_IMAGE}}, "ImagePullFailed"),
    ],
)
def test_a_failure_that_may_pass_stalls_only_once_it_has_lasted(change, reason):
    cluster = cluster_after([({}, "Serving")])
    cluster.wait(3600)
    cluster.write(**change)
    cluster.until(reason)
    assert 170 < seconds_until_stalled(cluster.status.conditions, cluster.now) <= 180
    for seconds, holding in ((150, "Reconciling"), (30, "Stalled"), (30, "Stalled")):
        cluster.wait(seconds)
        cluster.tick()
        assert cluster.holding & {"Reconciling", "Stalled"} == {holding}


@pytest.mark.packaging  # Lua is downloaded on first use.
@pytest.mark.parametrize("name", STATES)
def test_the_check_for_argo_cd(name):
    steps, _, verdict = STATES[name]
    cluster = cluster_after(steps)
    status = cluster.status.model_dump(mode="json", exclude_none=True)
    assert argo_verdict(cluster.generation, status) == verdict
    assert argo_verdict(cluster.generation + 1, status) == argo_verdict(1, {"observedGeneration": -1}) == "Progressing"
