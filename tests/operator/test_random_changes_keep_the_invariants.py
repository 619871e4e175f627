"""The plan under random sequences of changes and faults. SEEDS=FIRST:LAST in the environment runs other seeds."""

import json
import os
import random

import pytest

from tests.support.group_simulation import GroupSimulation, spanning
from tests.support.simulation import CRASHES, FAILS_PROBES, MISSING_IMAGE, MISSING_MODEL, Simulation
from textgen_operator.kube.names import GROUP_RECORD, REPLICAS
from textgen_operator.kube.objects import Kind, annotation, named
from textgen_operator.observe.groups import GroupRecord
from textgen_operator.observe.shape import shape_of
from textgen_operator.plan.history import History
from textgen_runtime.config.defaults import Defaults

SEEDS = range(*map(int, os.environ.get("SEEDS", "0:60").split(":")))
QUICK, QUICK_WITH_GROUPS = 12, 1  # `make test` runs the seeds below these
STEPS = 25
SCALES, SLEEPS = {"maxReplicas": 3, "targetConcurrency": 2, "scaleDownSeconds": 20}, {"zeroAfterSeconds": 15}
CHOICES = {
    "model": ["hf://org/first", "hf://org/second", "hf://org/second", MISSING_MODEL],
    "engine": ["a", "a", "b", "b", MISSING_IMAGE, CRASHES, "--port=1"],
    "prompt": ["one", "two", "three", FAILS_PROBES],
    "secret": [None, "keys", "other-keys"],
    "replicas": [0, 1, 1, 2, 2, 3],
    "rollout": [{}, {}, {"surgeWaitSeconds": 10}, {"maxUnavailable": 0}, {"maxSurge": 0, "maxUnavailable": 1}],
    "canary": [None, None, {"weight": 20}, {"weight": 20}, {"weight": 100, "replicas": 2}, {"weight": 0}],
    "autoscaling": [None, None, SCALES, SLEEPS, SCALES | SLEEPS, SCALES | SLEEPS],
    "routing": [None, None, {"replicas": 1}],
    "queue": [1, 2],
    "restart": [None, "1", "2"],
}


class Trial:
    choices = CHOICES | {"nodes": [1]}
    deletable = (Kind.CONFIG_MAP, Kind.SERVICE, Kind.JOB, Kind.DEPLOYMENT)

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.world = self._cluster()
        self.spec = {name: values[0] for name, values in self.choices.items()} | {"replicas": 1}
        self.spec |= {name: self.random.choice(CHOICES[name]) for name in ("canary", "autoscaling")}
        self.token_failed_at = None
        self.write()

    def _cluster(self):
        return Simulation(devices=self.random.choice([1, 2, 3, 6]), quota=self.random.choice([None, None, 1, 2]))

    def write(self):
        """Each system prompt names the pods that it was written for."""
        spec = self.spec
        engine = {"image": MISSING_IMAGE} if spec["engine"] == MISSING_IMAGE else {"extraArgs": [spec["engine"]]}
        self.world.write(
            {"textgen.dev/restart": spec["restart"]} if spec["restart"] else None,
            model={"uri": spec["model"]},
            engine=engine,
            **spanning(spec["nodes"]),
            generation={"defaults": {"systemPrompt": json.dumps([spec["model"], spec["engine"], spec["prompt"]])}},
            limits={"maxQueue": spec["queue"]},
            replicas=spec["replicas"],
            rollout=spec["rollout"] | ({"canary": spec["canary"]} if spec["canary"] else {}),
            **{name: spec[name] for name in ("autoscaling", "routing") if spec[name]},
            **({"auth": {"apiKeysSecretRef": {"name": spec["secret"]}}} if spec["secret"] else {}),
        )

    def change_spec(self):
        varied = sorted(name for name, values in self.choices.items() if len(values) > 1)
        for name in self.random.sample(varied, self.random.choice([1, 1, 2, 3])):
            self.spec[name] = self.random.choice(self.choices[name])
        self.write()

    def disturb(self):
        world = self.world
        followers = [pod for pod in world.pods if pod.rank and not pod.gone]
        pod = self.random.choice([*world.servers, *world.canaries, *followers] or [None])
        world.traffic.load = self.random.choice([world.traffic.load, world.traffic.load, 0, 0, 1, 4, 9])
        match self.random.choice([*["spec"] * 8, "evict", "crash", "kill", "upgrade", "token", "branch", "delete"]):
            case "spec":
                self.change_spec()
            case "evict" if pod:
                world.evict(pod)
            case "crash" if pod:
                world.crash(pod)
            case "kill":
                self.change_spec()
                for _ in range(6):
                    world.traffic.forget()
                    self.tick(killed_after=self.random.randrange(4))
            case "upgrade":
                world.defaults = Defaults(runtime_image=f"textgen:{self.random.randrange(3)}")
            case "token":
                world.token_works = not world.token_works
            case "branch":
                world.branch += 1
            case "delete":
                world.delete(self.random.choice(self.deletable))
                world.pods = [pod for pod in world.pods if pod.job is None or pod.job in world.jobs]

    def tick(self, killed_after=None):
        world = self.world
        deployed_before = world.child(Kind.DEPLOYMENT) and world.deployment["template"]
        closed = {json.dumps(world.template_of(pod)) for pod in world.ready if pod.runtime.closed}
        world.given_up.clear()
        had_served, canaries = "Serving" in dict(world.history).values(), world.canaries
        pods = list(world.pods)
        steps = world.tick(killed_after)
        if killed_after is None:
            self._check_scale(pods)
            self._check_canary(canaries)
        if self.spec["canary"] and had_served:
            self._check_that_the_serving_side_tries_nothing(deployed_before)

        # A template that is first deployed while the token is dead cannot have passed a preflight.
        if world.token_works or not world.child(Kind.DEPLOYMENT):
            self.unprovable = None
        elif world.deployment["template"] != deployed_before and not self._has_passed_preflight(steps):
            self.unprovable = world.deployment["template"]
        for stopped, favoured in world.given_up:
            if json.dumps(stopped) not in closed:
                assert named(favoured["spec"]["containers"], "engine")["image"] != MISSING_IMAGE
                assert favoured != self.unprovable

        for pod in (pod for pod in (*world.servers, *world.canaries) if pod.ready):
            model, engine, prompt = json.loads(
                json.loads(world.settings_of[pod.name])["generation"]["defaults"]["systemPrompt"]
            )
            template = json.dumps(world.template_of(pod))
            assert model in template
            assert named(world.template_of(pod)["spec"]["containers"], "engine")["command"][-1] == engine
            assert prompt != FAILS_PROBES
        assert len(world.all(Kind.CONTROLLER_REVISION)) <= 10 or killed_after is not None
        return steps

    unprovable = None

    def _check_scale(self, pods):
        """`pods` are those that the plan saw."""
        world, floor, autoscaling = self.world, self.spec["replicas"], self.spec["autoscaling"] or {}
        if not world.child(Kind.DEPLOYMENT):
            return
        replicas = int(annotation(world.child(Kind.DEPLOYMENT), REPLICAS) or world.deployment["replicas"])
        live = [pod for pod in pods if not pod.gone]
        if floor and not replicas:
            assert "zeroAfterSeconds" in autoscaling
            assert not any(pod.router and (pod.router.held or pod.router.relaying) for pod in live)
            assert world.traffic.entrance == "router"
        else:
            assert floor <= replicas <= max(floor, autoscaling.get("maxReplicas", 0) if floor else 0)
        ready = {pod.component for pod in live if pod.ready}
        assert world.traffic.entrance in ready or "server" not in ready

    def _check_canary(self, pods):
        """Of the canary's `pods` that the plan saw, one must be fit for the traffic that it was given."""
        if (canary := self.world.status.canary) and canary.weight:
            assert any(pod.ready and self.spec["secret"] in (None, pod.variant.keys) for pod in pods)
            assert (canary.revision, "Failed") not in self.world.history or not self.world.ready

    def _check_that_the_serving_side_tries_nothing(self, deployed_before):
        world = self.world
        if world.child(Kind.DEPLOYMENT) and world.deployment["template"] != deployed_before:
            serving = History.of("smol", world.observe().revisions).serving
            assert shape_of(world.deployment["template"]).variant.template == serving.label

    def _has_passed_preflight(self, steps):
        """Its Job may have succeeded just before the token died."""
        return any(
            "preflight" in name and job["status"]["conditions"][0]["type"] == "Complete"
            for name, job in self.world.jobs.items()
            if "status" in job
        )

    def settle(self):
        """Until it has written nothing for five minutes, but for the retries of a Job that fails."""
        quiet = 0
        for _ in range(900):
            steps = self.tick()
            wrote = not all(map(self._is_retry, steps.writes)) or steps.status or steps.events
            quiet = 0 if wrote else quiet + 1
            if quiet == 60:
                return steps
        raise AssertionError(f"it does not settle: {self.world.events[-12:]}")

    def _is_retry(self, write):
        return write.ref.kind is Kind.JOB


class GroupTrial(Trial):
    choices = CHOICES | {"nodes": [2, 2, 2, 1, 3]}
    deletable = (*Trial.deletable, Kind.STATEFUL_SET, Kind.NETWORK_POLICY)

    def _cluster(self):
        return GroupSimulation(self.random.choice([3, 4, 5, 12]), quota=self.random.choice([None, None, 3, 4]))

    def tick(self, killed_after=None):
        world = self.world
        had_pods = {pod.group for pod in world.pods if pod.group}
        steps = super().tick(killed_after)
        assert all(pod.rank == 0 for pod in world.pods if pod.component in ("server", "canary"))
        assert all(pod.group or pod.shape.nodes == 1 for pod in world.pods), "a Deployment has made a rank"
        for name in world.groups:
            assert len({(pod.variant, pod.shape.nodes) for pod in world.ranks(name)}) <= 1
        if killed_after is None:
            wanted = {*world.groups, *had_pods}
            assert world.all(Kind.NETWORK_POLICY).keys() >= wanted
            assert world.all(Kind.SERVICE).keys() >= wanted
            assert len(world.all(Kind.NETWORK_POLICY)) == len(wanted) or steps.prune
        return steps

    def settle(self):
        steps = super().settle()
        assert self.world.all(Kind.NETWORK_POLICY).keys() == self.world.groups.keys()
        return steps

    def _is_retry(self, write):
        """A group that lacks devices starts, and gives them back, for ever."""
        records = {name: annotation(each, GROUP_RECORD) for name, each in self.world.groups.items()}
        lacking = tuple(name for name, record in records.items() if GroupRecord.read(record).lack)
        return super()._is_retry(write) or write.ref.name.startswith(lacking)


def trials(kind, quick):
    return [pytest.param(kind, seed, marks=[pytest.mark.matrix] * (seed >= quick)) for seed in SEEDS]


@pytest.mark.parametrize(("kind", "seed"), [*trials(Trial, QUICK), *trials(GroupTrial, QUICK_WITH_GROUPS)])
def test_the_invariants_hold(kind, seed):
    trial = kind(seed)
    world, spec = trial.world, trial.spec
    for _ in range(STEPS):
        for _ in range(trial.random.choice([1, 2, 4, 8, 12, 30])):
            trial.tick()
        trial.disturb()

    world.traffic.load = world.traffic.load or 1
    trial.settle()
    for pod in world.ready:
        assert pod.runtime.closed or spec["secret"] in (None, pod.variant.keys)
        assert json.loads(world.files[pod.variant.live_file])["limits"] == {"maxQueue": spec["queue"]}
    has_served = "Serving" in {state for _, state in world.history}
    if has_served and world.token_works and spec["replicas"]:
        assert world.ready or (world.status.canary and world.status.canary.weight), world.status.message
    assert spec["canary"] or not world.canaries or not world.ready, world.status.message

    # Whatever came before, a sound spec ends up served, and then costs no write at all.
    world.token_works = True
    spec |= {"model": "hf://org/last", "engine": "last", "prompt": "last", "replicas": 1}
    spec |= {"rollout": {}, "canary": None, "routing": None, "autoscaling": spec["autoscaling"] and SLEEPS}
    trial.write()
    if spec["autoscaling"]:
        world.traffic.load = 0
        assert trial.settle().idle
        assert (world.state, world.servers) == (("Idle", "Idle"), [])
        world.traffic.load = 1
    assert trial.settle().idle
    assert (world.state, world.jobs, world.canary_deployment) == (("Ready", "Serving"), {}, None)
    assert len(world.traffic.routers) == (2 if spec["autoscaling"] else 0)
    (pod,) = world.servers
    assert "last" in world.settings_of[pod.name]
    assert (pod.variant.keys, pod.runtime.closed) == (spec["secret"], False)
