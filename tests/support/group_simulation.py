"""The simulated cluster with a StatefulSet controller, a paused Deployment, and ranks that wait for each other.

All devices are on one node, and each rank takes its own. `servers` and `ready` give each group's rank 0.
"""

from dataclasses import replace

from tests.support.simulation import GPU, ReplicaSet, Simulation
from tests.support.world import RUNNING
from textgen_operator.kube.objects import Kind, Ref
from textgen_operator.observe.pods import Container, Exit, Pod, Unschedulable
from textgen_runtime.protocol.group import EXIT_WITH_GROUP
from textgen_runtime.protocol.pod import RuntimeStatus, State


def spanning(nodes, **accelerator):
    return {"accelerator": {"type": "nvidia", "nodes": nodes} | accelerator}


class GroupSimulation(Simulation):
    @property
    def groups(self):
        return self.all(Kind.STATEFUL_SET)

    @property
    def servers(self):
        return [pod for pod in super().servers if pod.rank == 0]

    @property
    def canaries(self):
        return [pod for pod in super().canaries if pod.rank == 0]

    @property
    def ready(self):
        """Those that the Service sends requests to."""
        return [pod for pod in self.servers if pod.ready and not pod.component.endswith("rank")]

    @property
    def held(self):
        return self._used(pod for pod in self.pods if pod.node)

    def ranks(self, group):
        return sorted((pod for pod in self.pods if pod.group == group), key=lambda pod: pod.rank)

    def change(self, pod, **fields):
        self.pods = [replace(each, **fields) if each.name == pod.name else each for each in self.pods]

    def _control(self):
        super()._control()
        self.warnings = {}
        for pod in self.pods:
            live = self.groups.get(pod.group)
            if pod.group and not pod.gone and not (live and live["spec"]["replicas"]):
                self.evict(pod)
        for name, each in self.groups.items():
            self._fill_group(name, each["spec"])

    def _scale_canary_sets(self):
        spec = self.canary_deployment
        if not (spec and spec.get("paused")):
            super()._scale_canary_sets()
            return
        self._scale_paused(self.canary_sets, spec["replicas"])

    def _scale_sets(self):
        if not self.deployment.get("paused"):
            super()._scale_sets()
            return
        self._scaled_for = self.deployment["replicas"]
        self._scale_paused(self.sets, self._scaled_for)

    def _scale_paused(self, sets, replicas):
        active = [each for each in sets if each.replicas] or sets[-1:]
        total, left = sum(each.replicas for each in active), replicas
        for each in active:
            each.replicas = left if each is active[-1] else each.replicas * replicas // total
            left -= each.replicas

    def _fill_group(self, group, spec):
        owner = ReplicaSet(spec["template"])
        present = {pod.rank for pod in self.ranks(group)}
        for rank in (rank for rank in range(spec["replicas"]) if rank not in present):
            asked, used = int(owner.shape.amounts[f"requests.{GPU}"]), self._used(self.pods)
            if self.quota is not None and used + asked > self.quota:
                amounts = "requested: {0}={1}, used: {0}={2}, limited: {0}={3}".format(
                    f"requests.{GPU}", asked, used, self.quota
                )
                self.warnings[Ref(Kind.STATEFUL_SET, group)] = f'pods "x" is forbidden: exceeded quota: gpus, {amounts}'
                return
            number = next(self._numbers)
            pod = Pod(
                name=f"{group}-{rank}",
                namespace="team",
                uid=f"uid-{number}",
                ip=f"10.0.{number // 256}.{number % 256}",
                labels=spec["template"]["metadata"]["labels"],
                created=self.now,
                shape=owner.shape,
                unschedulable=Unschedulable("", self.now),
            )
            self.pods.append(pod)
            self._set_of[pod.name], self._age[pod.name] = owner, 0
            self.settings_of.pop(pod.name, None)

    def _schedule(self):
        super()._schedule()
        self.pods = [replace(pod, node="node") if pod.variant and pod.has_node else pod for pod in self.pods]

    def _advanced(self, pod):
        if not pod.group or pod.gone or not pod.has_node:
            return super()._advanced(pod)
        ranks = [each for each in self.ranks(pod.group) if each.node and not each.gone]
        has_weights = all(each.container("fetch") == RUNNING["fetch"] for each in ranks)
        advanced = super()._advanced(pod)
        if len(ranks) == pod.shape.nodes and has_weights:
            return advanced
        self._age[pod.name] = 0
        if not advanced.answer:
            return replace(advanced, ready=False)
        ended = {"engine": Container(running=True, exit=Exit(code=EXIT_WITH_GROUP))} if pod.ready else {}
        return replace(pod, containers=RUNNING | ended, ready=False, answer=RuntimeStatus(state=State.STARTING))
