"""One operator, installed from the chart, and one real model that the tests share. Every namespace is `restricted`."""

import contextlib
import fcntl
import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import openai
import pytest

from testbed import machine, runtime_image, second_node, target
from testbed.hub import Hub
from testbed.kube import Cluster, Namespace, eventually
from tests.support import light
from tests.support.manifests import manifest


@dataclass
class Model:
    space: Namespace
    name: str = "smol"
    key: str = "first-key"
    startup: list = field(default_factory=list)
    """What was seen until it was ready: (phase, whether each endpoint was ready, the runtime's state just after)."""

    @contextlib.contextmanager
    def client(self):
        with (
            self.space.api_url(self.name) as url,
            openai.OpenAI(base_url=url, api_key=self.key, max_retries=0, timeout=180) as client,
        ):
            yield client

    def look(self):
        status = self.space.status(self.name)
        assert status.get("phase") != "Failed", status["message"]
        slices = self.space.select("endpointslices", f"kubernetes.io/service-name={self.name}")
        ready = [endpoint["conditions"]["ready"] for each in slices for endpoint in each.get("endpoints") or []]
        answers = [self.space.get("pods", f"{pod['metadata']['name']}:9090/proxy/status") for pod in self.pods()]
        self.startup.append((status.get("phase"), ready, answers[0]["state"] if any(answers) else None))
        return status, ready

    def pods(self):
        return self.space.pods(self.name)


@pytest.fixture(scope="session")
def cluster():
    with Cluster.connected(target.current()) as connected:
        yield connected


@pytest.fixture(scope="session")
def operator(cluster, tmp_path_factory):
    """Under pytest-xdist, the first process installs it, and removes it once the others have done."""
    shared = tmp_path_factory.getbasetemp().parent
    with contextlib.ExitStack() as stack:
        in_use = stack.enter_context((shared / "operator-in-use").open("w"))
        fcntl.flock(in_use, fcntl.LOCK_SH)
        with (shared / "operator-installing").open("w") as installing:
            fcntl.flock(installing, fcntl.LOCK_EX)
            installed = stack.enter_context(cluster.operator())
        yield installed
        fcntl.flock(in_use, fcntl.LOCK_EX)


@pytest.fixture
def space(cluster, operator):
    with cluster.namespace() as fresh:
        yield fresh


@pytest.fixture
def test_cluster(cluster):
    if not cluster.target.is_test_cluster:
        pytest.skip("changes the node or reaches into it, so it runs only on the test cluster")
    return cluster


@pytest.fixture
def hub(test_cluster, tmp_path_factory):
    """With two tiny models, for the scripted engine."""
    with Hub(host=test_cluster.target.host_address) as running:
        for name in light.MODELS:
            running.add(name, light.write_model(tmp_path_factory.mktemp("model")))
        yield running


@pytest.fixture
def serve(hub):
    """Applies a service `smol` on the scripted engine, which is up in seconds."""

    def apply(space, **sections):
        space.kubectl("apply", "--server-side", "--filename=-", document=light.engine_config_map())
        space.apply(light.service(hub, **sections))

    return apply


@pytest.fixture
def volume(test_cluster, space):
    """Offers one PersistentVolume in a class named as the namespace, and gives its folder."""
    folder = Path("/run", space.name)

    def offer(mode):
        space.offer_volume(folder, mode)
        return folder

    yield offer
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def offer_devices(test_cluster, operator):
    """Has the node offer devices, as a device plugin would."""
    offered = {}

    def patch(devices):
        status = json.dumps({"status": {"capacity": devices, "allocatable": devices}})
        operator.home.kubectl("patch", "node", "node1", "--subresource=status", "--type=merge", f"--patch={status}")

    def offer(devices):
        offered.update(devices)
        patch({name: str(count) for name, count in devices.items()})

    yield offer
    patch(dict.fromkeys(offered))


@pytest.fixture
def one_device(space, offer_devices):
    """The `accelerator` of a kind of device of which the node has one."""
    resource = f"example.com/{space.name}"
    offer_devices({resource: 1})
    return {"type": "nvidia", "resourceName": resource}


@pytest.fixture
def join_second_node(test_cluster, operator):
    """Starts a second node with these engines, and returns the pod spec that puts a group's ranks on both."""
    with contextlib.ExitStack() as stack:

        def join(*engines):
            ours = operator.pods()[0]["spec"]["containers"][0]["image"]
            stack.enter_context(second_node.joined([runtime_image.NAME, ours], engines))
            return second_node.RANKS_APART

        yield join


@pytest.fixture
def drain(test_cluster, operator):
    """Drains the node of one service's pods, and leaves it cordoned until the test ends or calls what is returned."""

    def uncordon():
        operator.home.kubectl("uncordon", "node1")

    def drain_of(space):
        for pod in space.pods("smol"):
            space.kubectl("label", "pod", pod["metadata"]["name"], f"drained={space.name}")
        space.kubectl(
            "drain", "node1", f"--pod-selector=drained={space.name}", "--delete-emptydir-data", "--timeout=110s"
        )
        return uncordon

    yield drain_of
    uncordon()


@pytest.fixture(scope="session")
def started_model(cluster, operator):
    with cluster.namespace() as space:
        model = Model(space)
        space.set_secret("keys", first=model.key)
        space.apply(manifest(auth={"apiKeysSecretRef": {"name": "keys"}}, engine={"dtype": machine.quickest_dtype()}))
        eventually(model.look, lambda seen: seen[0].get("phase") == "Ready" and any(seen[1]), within=600)
        yield model


@pytest.fixture
def model(started_model):
    """The example on real vLLM, behind an API key, and serving whatever an earlier test did to it."""
    started_model.space.patch(started_model.name, replicas=1)
    started_model.space.wait_for(started_model.name, "Serving", within=600)
    return started_model


@pytest.fixture
def client(model):
    with model.client() as connected:
        yield connected


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("before_the_shared_operator"))
