"""The service that is soaked, with its operator, hub and volumes.

Its weights are on a shared claim and the chart makes NetworkPolicies, so that it has a child of every kind.
"""

import contextlib
import itertools
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from testbed import cluster, machine, model, node_config, runtime_image, second_node, target
from testbed.hub import Hub
from testbed.kube import Cluster, Json, Namespace, Operator, condition, eventually
from testbed.soak import orphans
from testbed.soak.load import Load

NAME = "soak"
REPLICAS = 2
PATIENCE_SECONDS = {"transformers": 300, "vllm": 600}
"""For each engine: how long the service may take to settle, which is at most two starts of a pod."""


@dataclass
class Stage:
    space: Namespace
    operator: Operator
    hub: Hub
    volumes: Path
    engine: str
    second_node: contextlib.ExitStack
    """Holds the second node while it has joined. Closing it removes the node."""
    load: Load = field(init=False)
    """Set once the service answers."""
    _numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    @property
    def patience(self) -> float:
        return PATIENCE_SECONDS[self.engine]

    def join_second_node(self) -> None:
        ours = self.operator.pods()[0]["spec"]["containers"][0]["image"]
        self.second_node.enter_context(second_node.joined([runtime_image.NAME, ours], [self.engine]))

    def number(self) -> int:
        """Returns a number that was not given before."""
        return next(self._numbers)

    def publish_model(self) -> str:
        """Publishes the same weights again, offers a volume for them, and returns their new URI."""
        repo = f"soak/model-{self.number()}"
        self.hub.add(repo, model.folder())
        self.offer_volume()
        return f"hf://{repo}"

    def offer_volume(self) -> None:
        """Makes a volume for the next claim, as a provisioner would."""
        self.space.offer_volume(self.volumes / str(self.number()), "ReadWriteMany")

    def objects(self, plural: str) -> list[Json]:
        """Returns the namespace's objects of this kind. They are not chosen by label, which an orphan may lack."""
        return [each for each in self.space.select(plural) if each["metadata"]["name"] != "kube-root-ca.crt"]

    def pods(self, component: str) -> list[Json]:
        """Returns the component's pods, including those that are stopping."""
        return self.space.select("pods", f"textgen.dev/service={NAME},textgen.dev/component={component}")

    def spec(self) -> Json:
        (service,) = self.objects("textgenservices")
        return dict(service["spec"])

    def settle(self) -> None:
        """Waits until every replica serves the current spec, and nothing else is left."""
        eventually(self._unsettled, lambda reasons: not reasons, within=self.patience)

    def until_answered(self) -> None:
        """Waits until each client has had a good reply to a request that it has not yet begun."""
        now = time.monotonic()
        eventually(
            lambda: [f"client {number} has had no good reply" for number in self.load.unanswered_since(now)],
            lambda waiting: not waiting,
            within=self.load.patience + 10,
        )

    def until_routed(self) -> None:
        """Waits until no client still has a connection that goes past the routers."""
        eventually(self.load.unrouted, lambda clients: not clients, within=self.patience)

    def until_gone(self, *plurals: str) -> None:
        eventually(
            lambda: [f"{kind}/{each['metadata']['name']}" for kind in plurals for each in self.objects(kind)],
            lambda left: not left,
            within=self.patience,
        )

    def remove(self) -> None:
        self.space.kubectl("delete", "tgs", NAME)
        self.until_gone(*orphans.KINDS)

    def _unsettled(self) -> list[str]:
        time.sleep(0.5)  # Looking more often would take CPU from the engines.
        ready = condition(self.space.status(NAME), "Ready")
        if (ready.get("status"), ready.get("reason")) != ("True", "Serving"):
            return [f"{ready.get('reason', 'not seen by the operator')}: {ready.get('message', '')}"]
        objects = {kind: self.objects(kind) for kind in orphans.KINDS}
        unready = [pod for pod in objects["pods"] if condition(pod["status"], "Ready").get("status") != "True"]
        spec = self.spec()
        return [
            *(f"pods/{pod['metadata']['name']} is not ready" for pod in unready),
            *orphans.out_of_place(objects, spec["replicas"], spec["accelerator"].get("nodes", 1)),
        ]


@contextlib.contextmanager
def staged(engine: str) -> Iterator[Stage]:
    shared = second_node.SHARING_CORES.get(engine, {})
    sharing_cores = [f"--set-string=engines.{engine}/cpu.env.{name}={value}" for name, value in shared.items()]
    with (
        Cluster.connected(target.current()) as connected,
        connected.operator("--set=networkPolicy.enabled=true", *sharing_cores) as operator,
        Hub(host=node_config.ADDRESS) as hub,
        tempfile.TemporaryDirectory(dir=cluster.node().state) as volumes,
        connected.namespace() as space,
        contextlib.ExitStack() as node,
    ):
        stage = Stage(space, operator, hub, Path(volumes), engine, node)
        spec = {
            "model": {"uri": stage.publish_model(), "endpoint": hub.endpoint},
            "accelerator": {"type": "cpu"},
            # Four pods, when one set replaces another, must fit a node of two cores.
            "engine": {
                "name": engine,
                **({"dtype": machine.quickest_dtype()} if engine == "vllm" else {}),
                "maxModelLen": 1024,
                "resources": {"requests": {"cpu": "100m", "memory": "1Gi"}},
            },
            "replicas": REPLICAS,
            "rollout": {"maxSurge": REPLICAS},  # Both pods at once, which is quicker. One fault takes them in turn.
            "storage": {"type": "Volume", "storageClassName": space.name, "accessMode": "ReadWriteMany"},
        }
        header = {"apiVersion": "textgen.dev/v1alpha1", "kind": "TextGenService", "metadata": {"name": NAME}}
        space.apply({**header, "spec": spec})
        stage.settle()
        yield stage
