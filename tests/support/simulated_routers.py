"""A Simulation's routers, and callers who keep so many requests open."""

import itertools
from dataclasses import replace

from tests.support.world import RUNNING
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind
from textgen_operator.observe.demand import Demand, Meter
from textgen_operator.observe.observed import Resource
from textgen_operator.observe.pods import Pod
from textgen_runtime.protocol.pod import digest
from textgen_runtime.protocol.router import CONFIG_FILE, RouterConfig, RouterStatus


class Traffic:
    def __init__(self, world):
        self.world = world
        self.load = 0
        self.routers_start, self.finds_pods = True, True
        self.finds_canary = True
        self.unheard = set()
        """The pods that the operator cannot reach."""
        self.demand = Demand()
        self._had_pods = world.now
        self._meter, self._last_request, self._text, self._numbers = None, None, None, itertools.count(1)

    @property
    def deployment(self):
        return self.world.objects.get(names.router_child("smol", Kind.DEPLOYMENT), {}).get("spec")

    @property
    def config(self):
        """As the routers last read it."""
        return RouterConfig.model_validate_json(self._text)

    @property
    def routers(self):
        return [pod for pod in self.world.pods if pod.is_router and not pod.gone]

    @property
    def entrance(self):
        service = self.world.child(Kind.SERVICE)
        return service and service["spec"]["selector"][names.COMPONENT_LABEL]

    def forget(self):
        """As an operator that restarts does."""
        self._meter = None

    def step(self):
        self._run_routers()
        self._share_out()

    def measure(self):
        document = self.world.document
        controls = Resource.read(document).controls if "autoscaling" in document["spec"] else None
        if not controls:
            self._meter = None
        elif not self._meter or self._meter.settings != (controls.autoscaling, controls.limits):
            self._meter = Meter(controls.autoscaling, controls.limits)
        self.demand = self._meter.measure(self.world.now, self.world.pods) if self._meter else Demand()

    def _run_routers(self):
        """A router is ready a tick after it was made."""
        world, wanted = self.world, self.deployment["replicas"] if self.deployment else 0
        if config_map := world.objects.get(names.router_child("smol", Kind.CONFIG_MAP)):
            self._text = config_map["data"][CONFIG_FILE]
        if self.routers_start and self._text:
            world.pods = [replace(pod, ready=True, containers=RUNNING) if pod.is_router else pod for pod in world.pods]
        for pod in self.routers[wanted:]:
            world.evict(pod)
        for _ in range(wanted - len(self.routers)):
            labels = self.deployment["template"]["metadata"]["labels"]
            world.pods.append(Pod(name=f"router-{next(self._numbers)}", labels=labels, created=world.now))

    def _share_out(self):
        world = self.world
        takers = [pod.name for pod in world.ready]
        routers = [pod.name for pod in self.routers if pod.ready]
        routed = self.load if routers and self.entrance == names.ROUTER else 0
        if routed:
            self._last_request = world.now
        if takers and self.finds_pods:
            self._had_pods = world.now
        idle = (world.now - self._last_request).total_seconds() if self._last_request else None
        for index, pod in enumerate(world.pods):
            if pod.name in self.unheard:
                answer = None
            elif pod.runtime:
                answer = pod.runtime.model_copy(update={"in_flight": _share(self.load, pod.name, takers)})
            elif pod.is_router and pod.ready:
                share = _share(routed, pod.name, routers)
                answer = RouterStatus(
                    config_digest=digest(self._text),
                    held=0 if takers or self.config.unavailable else share,
                    relaying=share if takers else 0,
                    idle_seconds=idle,
                    up_seconds=(world.now - pod.created).total_seconds(),
                    ready_pods=len(takers) * self.finds_pods,
                    ready_canary_pods=sum(pod.ready for pod in world.canaries) * self.finds_canary,
                    seconds_without_pods=(world.now - max(self._had_pods, pod.created)).total_seconds(),
                )
            else:
                continue
            world.pods[index] = replace(pod, answer=answer)


def _share(load, name, among):
    return len(range(among.index(name), load, len(among))) if name in among else 0
