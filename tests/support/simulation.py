"""A World with the rest of a cluster, much simplified: the Deployment controller, a quota, a scheduler and kubelets.

The controller follows Kubernetes' arithmetic of surge and unavailability, which the end-to-end tests run for real. What
goes wrong is named in the spec: see the constants.
"""

import itertools
import json
from dataclasses import dataclass, replace
from datetime import timedelta

from tests.support.simulated_routers import Traffic
from tests.support.world import RUNNING, World
from textgen_operator.children.canary import is_canary
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, name_of, named
from textgen_operator.observe.pods import Container, Exit, Pod, Unschedulable
from textgen_operator.observe.shape import shape_of
from textgen_runtime.protocol.pod import Problem, RuntimeStatus, State, digest, last_good_name
from textgen_runtime.protocol.weights import Failure, Reason, Report, pinned_request

GPU = "nvidia.com/gpu"
MISSING_IMAGE = "typo:v0.30.0"
MISSING_MODEL = "hf://no/model"
CRASHES = "--crashes-on-the-device"
FAILS_PROBES = "fails the probes"
"""As a system prompt."""
EXPIRED = Failure.of(Reason.BAD_CREDENTIALS, "the token has expired")
TICK_SECONDS = 5
_START_TICKS = 3


@dataclass
class ReplicaSet:
    template: dict
    replicas: int = 0
    refused_since: object = None

    def __post_init__(self):
        self.shape = shape_of(self.template)


def _devices(shape):
    return int(shape.amounts.get(f"requests.{GPU}", 0))


class Simulation(World):
    def __init__(self, devices=1, quota=None):
        super().__init__()
        self.devices, self.quota = devices, quota
        self.token_works, self.node_is_coming, self.cordoned = True, False, False
        self.branch = 1
        """The hub's main branch of each model is at this commit."""
        self.source_failure = None
        """What the source says to whoever asks for a revision that was resolved earlier."""
        self.sets, self._set_of, self._age, self._scaled_for = [], {}, {}, None
        self.canary_sets = []
        self.settings_of = {}
        """The live config that each pod runs under."""
        self.given_up = []
        """Each ready pod that was stopped while that left too few, with the template that it was stopped for."""
        self.traffic = Traffic(self)
        self._numbers = itertools.count(1)

    def observe(self):
        return replace(super().observe(), demand=self.traffic.demand)

    def write(self, annotations=None, **sections):
        super().write(annotations, **{"accelerator": {"type": "nvidia"}} | sections)

    def run_children(self, children):
        """Takes the children that another operator wrote, and lets the cluster work on them for a while."""
        for each in children:
            self.add(each)
        for _ in range(2 * _START_TICKS):
            self._step()

    def tick(self, killed_after=None):
        self.traffic.measure()
        steps = self.reconcile(killed_after)
        self._step()
        return steps

    def _step(self):
        self._run_jobs()
        self._control()
        self.pods = [self._advanced(pod) if pod.variant else pod for pod in self.pods]
        self._schedule()
        self.traffic.step()
        self.wait(TICK_SECONDS)

    def run(self, seconds):
        """Returns the fewest pods that were ready at any moment."""
        fewest = len(self.ready)
        for _ in range(seconds // TICK_SECONDS):
            self.tick()
            fewest = min(fewest, len(self.ready))
        return fewest

    def until(self, reason, within=900):
        for _ in range(within // TICK_SECONDS):
            self.tick()
            if self.condition().reason == reason:
                return
        raise AssertionError(f"it is not {reason} but {self.state}: {self.status.message}")

    @property
    def servers(self):
        return [pod for pod in self.pods if pod.variant and not pod.gone and not is_canary(pod.variant)]

    @property
    def canaries(self):
        return [pod for pod in self.pods if pod.variant and not pod.gone and is_canary(pod.variant)]

    @property
    def canary_deployment(self):
        return self.objects.get(names.deployment_of("smol", names.CANARY), {}).get("spec")

    @property
    def ready(self):
        return [pod for pod in self.servers if pod.ready]

    def template_of(self, pod):
        return self._set_of[pod.name].template

    def evict(self, pod):
        stopping = replace(pod, gone=True, stops_by=self.now + timedelta(seconds=TICK_SECONDS))
        self.pods = [stopping if each.name == pod.name else each for each in self.pods]

    def crash(self, pod):
        self._age[pod.name] = 0
        self.pods = [replace(each, ready=False) if each.name == pod.name else each for each in self.pods]

    def _run_jobs(self):
        for job in [job for job in self.jobs.values() if all(pod.job != name_of(job) for pod in self.pods)]:
            spec = job["spec"]["template"]["spec"]
            command = (spec.get("initContainers") or spec["containers"])[0]["command"]
            request = next((json.loads(each.partition("=")[2]) for each in command if "--request=" in each), None)
            if request and request["uri"] == MISSING_MODEL:
                self.end_job(job=job, failure=Failure.of(Reason.MODEL_NOT_FOUND, "no such model"))
            elif request and not self.token_works:
                self.end_job(job=job, failure=EXPIRED)
            elif self.source_failure and request and request.keys() & {"revision", "expectedRevision"}:
                self.end_job(job=job, failure=self.source_failure)
            elif named(spec["containers"], "engine").get("image") == MISSING_IMAGE:
                engine = Container(image=MISSING_IMAGE, waiting_reason="ImagePullBackOff")
                self.pods.append(Pod(name=f"{name_of(job)}-x", job=name_of(job), containers={"engine": engine}))
            else:
                self.end_job(job=job, revision=(request or {}).get("revision") or f"commit-{self.branch}")

    def _control(self):
        self.pods = [pod for pod in self.pods if not (pod.stops_by and pod.stops_by <= self.now)]
        if not self.child(Kind.DEPLOYMENT):
            for each in self.sets:
                each.replicas = 0
        else:
            self._scale_sets()
        self._scale_canary_sets()
        # The canary's come first, which is the worse order for the serving pods under a quota.
        for each in (*self.canary_sets, *self.sets):
            self._fill(each)
        self.replica_sets = [self._manifest(each) for each in (*self.sets, *self.canary_sets)]

    def _scale_canary_sets(self):
        if spec := self.canary_deployment:
            assert spec["strategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": "100%"}
            if all(each.template != spec["template"] for each in self.canary_sets):
                self.canary_sets.append(ReplicaSet(spec["template"]))
        for each in self.canary_sets:
            each.replicas = spec["replicas"] if spec and each.template == spec["template"] else 0

    def _scale_sets(self):
        spec, pace = self.deployment, self.deployment["strategy"]["rollingUpdate"]
        wanted, most = spec["replicas"], spec["replicas"] + pace["maxSurge"]
        if (new := next((each for each in self.sets if each.template == spec["template"]), None)) is None:
            self.sets.append(new := ReplicaSet(json.loads(json.dumps(spec["template"]))))
        old, active = [each for each in self.sets if each is not new], [each for each in self.sets if each.replicas]
        if wanted != self._scaled_for and active:
            total = sum(each.replicas for each in active)
            for each in active:
                each.replicas = wanted if len(active) == 1 or not wanted else round(each.replicas * most / total)
        self._scaled_for = wanted

        new.replicas = min(wanted, new.replicas + max(0, most - sum(each.replicas for each in self.sets)))
        least = wanted - min(pace["maxUnavailable"], wanted)
        spare = sum(each.replicas for each in self.sets) - least - (new.replicas - self._available(new))
        if spare <= 0:
            return
        for each in old:
            unhealthy = min(spare, each.replicas - self._available(each))
            each.replicas, spare = each.replicas - unhealthy, spare - unhealthy
        available = sum(map(self._available, self.sets))
        for each in old:
            for _ in range(min(each.replicas, max(0, available - least))):
                each.replicas, available = each.replicas - 1, available - 1
                if available < wanted:
                    self.given_up.append((each.template, new.template))

    def _pods_of(self, replica_set):
        return [pod for pod in (*self.servers, *self.canaries) if self._set_of[pod.name] is replica_set]

    def _available(self, replica_set):
        return min(replica_set.replicas, sum(pod.ready for pod in self._pods_of(replica_set)))

    def _fill(self, replica_set):
        pods = sorted(self._pods_of(replica_set), key=lambda pod: (not pod.ready, not pod.has_node))
        for pod in pods[replica_set.replicas :]:
            self.evict(pod)
        since, replica_set.refused_since = replica_set.refused_since, None
        for _ in range(replica_set.replicas - len(pods)):
            if self.quota is not None and self._used(self.pods) + _devices(replica_set.shape) > self.quota:
                replica_set.refused_since = since or self.now
                return
            number = next(self._numbers)
            pod = Pod(
                name=f"pod-{number}",
                namespace="team",
                labels=replica_set.template["metadata"]["labels"],
                created=self.now,
                ip=f"10.0.{number // 256}.{number % 256}",
                shape=replica_set.shape,
                unschedulable=Unschedulable("", self.now),
            )
            self.pods.append(pod)
            self._set_of[pod.name], self._age[pod.name] = replica_set, 0

    def _manifest(self, replica_set):
        template = json.loads(json.dumps(replica_set.template))
        template["metadata"]["labels"]["pod-template-hash"] = "h"
        status = {"readyReplicas": self._available(replica_set)}
        if replica_set.refused_since:
            amounts = (_devices(replica_set.shape), self._used(self.pods), self.quota)
            message = "exceeded quota: gpus, requested: {0}={1}, used: {0}={2}, limited: {0}={3}".format(
                f"requests.{GPU}", *amounts
            )
            failure = {"type": "ReplicaFailure", "status": "True", "message": f'pods "x" is forbidden: {message}'}
            status["conditions"] = [failure | {"lastTransitionTime": replica_set.refused_since.isoformat()}]
        metadata = {"name": f"set-{[*self.sets, *self.canary_sets].index(replica_set)}"}
        return {
            "metadata": metadata,
            "spec": {"replicas": replica_set.replicas, "template": template},
            "status": status,
        }

    def _used(self, pods):
        return sum(_devices(pod.shape) for pod in pods)

    def _schedule(self):
        for index, pod in enumerate(self.pods):
            if not pod.unschedulable or pod.gone:
                continue
            free = self.devices - self._used(each for each in self.pods if each.has_node)
            objection = "node(s) were unschedulable" if self.cordoned else f"Insufficient {GPU}"
            waiting = Unschedulable(f"0/1 nodes are available: 1 {objection}.", pod.unschedulable.since)
            fits = _devices(pod.shape) <= free and not self.cordoned
            self.pods[index] = replace(
                pod, unschedulable=None if fits else waiting, node_is_coming=self.node_is_coming and not fits
            )

    def _advanced(self, pod):
        if pod.gone or not pod.has_node:
            return pod
        spec, self._age[pod.name] = self.template_of(pod)["spec"], self._age[pod.name] + 1
        engine = named(spec["containers"], "engine")
        has_weights = pod.container("fetch") == RUNNING["fetch"]
        if not has_weights and not self.token_works:
            refused = Exit(code=3, message=Report(failure=EXPIRED).encode().decode())
            return replace(pod, containers={"fetch": Container(exit=refused)})
        if engine["image"] == MISSING_IMAGE:
            return replace(pod, containers=RUNNING | {"engine": Container(waiting_reason="ImagePullBackOff")})
        if CRASHES in engine.get("command", []):
            return replace(pod, containers=RUNNING | {"engine": Container(exit=Exit(code=1))})
        if self._age[pod.name] < _START_TICKS:
            return replace(pod, containers=RUNNING, answer=RuntimeStatus(state=State.STARTING))
        answer = self._runtime(pod)
        ready = answer.state is State.READY
        since = (pod.ready_since if pod.ready else self.now) if ready else None
        return replace(pod, containers=RUNNING, ready=ready, ready_since=since, answer=answer)

    def _runtime(self, pod):
        file, before = pod.variant.live_file, self.settings_of.get(pod.name)
        text = self.files.get(file, before)
        rejected = text is not None and FAILS_PROBES in text
        in_use = (before or self.files.get(last_good_name(file))) if rejected else text
        if in_use is None:
            return RuntimeStatus(
                state=State.FAILED, problem=Problem(reason="ProbeFailed", message="probe capital failed")
            )
        self.settings_of[pod.name] = in_use
        return RuntimeStatus(
            state=State.READY,
            config_digest=digest(in_use),
            rejected_digest=digest(text) if rejected else None,
            rejection="probe capital failed" if rejected else None,
            closed=json.loads(text).get("closed", False),
        )

    def commit_of(self, pod):
        return pinned_request(named(self.template_of(pod)["spec"]["initContainers"], "fetch")["command"]).revision
