"""From `kubectl apply` to the first answer, against a hand-written Deployment. Runs inside the test cluster.

Both sides run real vLLM, and are asked through their Service for a short chat completion, four times a second until one
comes. Our side is a new TextGenService each time, so its time holds the inspection and the whole warmup. The other side
is a Deployment and a Service with our engine's image, flags, environment, resources and weights, and a readiness probe
on /health every second. It has no warmup, so its first answer is a cold one.

On a warm node the image is there, and the weights are on a ReadWriteOnce claim. A first start, which is not timed,
fills the claim and the kernel's cache. On a cold node each start pulls a new image and downloads into an emptyDir, and
the registry and the hub are each slowed so that this takes two minutes. The Deployment downloads in an init container,
with our own program.
"""

import contextlib
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

import httpx

from benchmarks.figures import BenchmarkError, Figure, alternate, medians, ratios, say
from testbed import engine_images, machine, model, node_config, target
from testbed.cold_image import cold_image
from testbed.hub import Hub
from testbed.kube import Cluster, Json, Namespace, eventually
from textgen_operator.kube.names import ENGINE, FETCH
from textgen_operator.kube.objects import Kind, named

_NAME = "smol"
_CLAIM = "models"
_PATIENCE_SECONDS = 600
_TRANSFER_SECONDS = 120  # as for an image or a model of 12 GB at 100 MB/s
_LAYER_MEGABYTES = 30
_QUESTION = {"model": _NAME, "messages": [{"role": "user", "content": "Say hello."}], "max_tokens": 8, "temperature": 0}
# Until kube-proxy knows a new Service, a connection to it is neither made nor refused.
_TIMEOUT = httpx.Timeout(_PATIENCE_SECONDS, connect=0.25)
_MODEL = {"uri": f"hf://{model.REPO}"}
_ENGINE: Json = {"dtype": machine.quickest_dtype()}


def measure(rounds: int = 2) -> list[Figure]:
    if not (where := target.current()).is_test_cluster:
        raise BenchmarkError("this makes a volume of a folder on the node, so it runs only on the test cluster")
    with Cluster.connected(where) as cluster, cluster.operator(), cluster.namespace() as space:
        return [_on_a_warm_node(space, rounds), _on_a_cold_node(space, rounds)]


def _on_a_warm_node(space: Namespace, rounds: int) -> Figure:
    ours = _service(model=_MODEL, engine=_ENGINE, storage={"type": "Volume", "claimName": _CLAIM})
    with _claim(space):
        say("filling the caches")
        _, pod = _run_ours(space, ours)
        sides = {"textgen": partial(_run, space, ours), "hand-written": partial(_run, space, _hand_written(pod))}
        return _figure("`kubectl apply` to first answer", sides, rounds, at_most=1.3)


def _on_a_cold_node(space: Namespace, rounds: int) -> Figure:
    pod: Json = {}

    def ours() -> float:
        with _cold_image() as image:
            service = _service(model=_MODEL | {"endpoint": hub.endpoint}, engine=_ENGINE | {"image": image})
            seconds, made = _run_ours(space, service)
        pod.update(made)
        return seconds

    def theirs() -> float:
        with _cold_image() as image:
            named(pod["containers"], ENGINE)["image"] = image
            return _run(space, _hand_written(pod, downloads=True))

    with Hub(host=node_config.ADDRESS) as hub:
        hub.add(model.REPO, model.folder())
        size = sum(file.stat().st_size for file in model.folder().iterdir())
        hub.flow.shared_bytes_per_second = size // _TRANSFER_SECONDS
        sides = {"textgen": ours, "hand-written": theirs}
        return _figure("`kubectl apply` to first answer on a cold node", sides, rounds, at_most=0.7)


def _figure(what: str, sides: Mapping[str, Callable[[], float]], rounds: int, *, at_most: float) -> Figure:
    ours, theirs = alternate(sides, rounds).values()
    values, behind = ratios(ours, theirs), medians(ours, theirs, "s")
    return Figure(what=what, against="a hand-written Deployment", values=values, behind=behind, at_most=at_most)


def _service(**sections: object) -> Json:
    spec = {"accelerator": {"type": "cpu"}, **sections}
    return Kind.TEXTGEN_SERVICE.header | {"metadata": {"name": _NAME}, "spec": spec}


@contextlib.contextmanager
def _cold_image() -> Iterator[str]:
    size = _LAYER_MEGABYTES * 10**6
    with cold_image(engine_images.name_of("vllm"), _LAYER_MEGABYTES) as cold:
        cold.flow.shared_bytes_per_second = size // _TRANSFER_SECONDS
        yield cold.name
        if not size < cold.flow.bytes_served < size * 1.05:
            raise BenchmarkError(f"the node pulled {cold.flow.bytes_served} bytes, where the new layer has {size}")


@contextlib.contextmanager
def _claim(space: Namespace) -> Iterator[None]:
    spec = {
        "storageClassName": space.name,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }
    with tempfile.TemporaryDirectory() as folder:
        space.offer_volume(Path(folder), "ReadWriteOnce")
        space.apply(Kind.CLAIM.header | {"metadata": {"name": _CLAIM}, "spec": spec})
        yield


def _hand_written(our_pod: Json, *, downloads: bool = False) -> Json:
    ours = named(our_pod["containers"], ENGINE)
    port = next(int(word.removeprefix("--port=")) for word in ours["command"] if word.startswith("--port="))
    mounts = [mount for mount in ours["volumeMounts"] if mount["name"] != "settings"]
    engine = {field: ours[field] for field in ("name", "image", "env", "resources", "securityContext")} | {
        "command": ["--host=0.0.0.0" if word.startswith("--host=") else word for word in ours["command"]],
        "readinessProbe": {"httpGet": {"path": "/health", "port": port}, "periodSeconds": 1},
        "volumeMounts": mounts,
    }
    pod = {
        "enableServiceLinks": False,
        "automountServiceAccountToken": False,
        "securityContext": our_pod["securityContext"],
        "initContainers": [named(our_pod["initContainers"], FETCH)] if downloads else [],
        "containers": [engine],
        "volumes": [each for each in our_pod["volumes"] if any(mount["name"] == each["name"] for mount in mounts)],
    }
    labels = {"app": _NAME}
    specs = {
        Kind.SERVICE: {"selector": labels, "ports": [{"port": 80, "targetPort": port}]},
        Kind.DEPLOYMENT: {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }
    items = [kind.header | {"metadata": {"name": _NAME}, "spec": spec} for kind, spec in specs.items()]
    return {"apiVersion": "v1", "kind": "List", "items": items}


def _run(space: Namespace, document: Json) -> float:
    seconds = _seconds_to_answer(space, document)
    _delete(space, document)
    return seconds


def _run_ours(space: Namespace, service: Json) -> tuple[float, Json]:
    """Also returns the spec of the pod that the operator made."""
    seconds = _seconds_to_answer(space, service)
    (deployment,) = space.select("deployments")
    _delete(space, service)
    return seconds, deployment["spec"]["template"]["spec"]


def _seconds_to_answer(space: Namespace, document: Json) -> float:
    with space.target.service_url(space.name, _NAME) as url, httpx.Client(timeout=_TIMEOUT, trust_env=False) as client:

        def ask() -> httpx.Response | None:
            with contextlib.suppress(httpx.ConnectError, httpx.ConnectTimeout):
                return client.post(f"{url}/v1/chat/completions", json=_QUESTION)
            return None

        started = time.monotonic()
        space.apply(document)
        reply = eventually(ask, within=_PATIENCE_SECONDS)
        seconds = time.monotonic() - started
    if not (reply and reply.is_success and reply.json()["choices"][0]["message"]["content"]):
        raise BenchmarkError(f"the first reply is no answer: {reply and reply.text}")
    say(f"answered after {seconds:.1f} s")
    return seconds


def _delete(space: Namespace, document: Json) -> None:
    space.kubectl("delete", "--filename=-", document=document)
    eventually(lambda: space.select("pods") + space.select("services"), lambda left: not left, within=_PATIENCE_SECONDS)
