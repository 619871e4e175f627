"""From `kubectl apply` to the first answer, against a hand-written Deployment. Runs inside the test cluster.

Both sides run real vLLM with the weights already on a ReadWriteOnce claim, and are asked through their Service for a
short chat completion, four times a second until one comes. A first start, which is not timed, fills the claim and the
kernel's cache. Our side is a new TextGenService each time, so its time holds the inspection, the check of the store and
the whole warmup. The other side is a Deployment and a Service with our engine's image, flags, environment, resources
and weights, and a readiness probe on /health every second. It has no warmup, so its first answer is a cold one.
"""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import httpx

from benchmarks.figures import BenchmarkError, Figure, alternate, medians, ratios, say
from testbed import model, target
from testbed.kube import Cluster, Json, Namespace, eventually
from textgen_operator.kube.names import ENGINE
from textgen_operator.kube.objects import Kind

_NAME = "smol"
_CLAIM = "models"
_PATIENCE_SECONDS = 300
_QUESTION = {"model": _NAME, "messages": [{"role": "user", "content": "Say hello."}], "max_tokens": 8, "temperature": 0}
# Until kube-proxy knows a new Service, a connection to it is neither made nor refused.
_TIMEOUT = httpx.Timeout(_PATIENCE_SECONDS, connect=0.25)
_OURS = Kind.TEXTGEN_SERVICE.header | {
    "metadata": {"name": _NAME},
    "spec": {
        "model": {"uri": f"hf://{model.REPO}"},
        "accelerator": {"type": "cpu"},
        "storage": {"type": "Volume", "claimName": _CLAIM},
    },
}


def measure(rounds: int = 3) -> list[Figure]:
    if not (where := target.current()).is_test_cluster:
        raise BenchmarkError("this makes a volume of a folder on the node, so it runs only on the test cluster")
    with Cluster.connected(where) as cluster, cluster.operator(), cluster.namespace() as space, _claim(space):
        say("filling the caches")
        _seconds_to_answer(space, _OURS)
        (deployment,) = space.select("deployments")
        _delete(space, _OURS)
        sides = {"textgen": _OURS, "hand-written": _hand_written(deployment["spec"]["template"]["spec"])}
        runs = {name: partial(_run, space, document) for name, document in sides.items()}
        ours, theirs = alternate(runs, rounds).values()
    return [
        Figure(
            what="`kubectl apply` to first answer",
            against="a hand-written Deployment",
            values=ratios(ours, theirs),
            behind=medians(ours, theirs, "s"),
            at_most=1.3,
        )
    ]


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


def _hand_written(our_pod: Json) -> Json:
    (ours,) = (container for container in our_pod["containers"] if container["name"] == ENGINE)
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
    say(f"answered after {seconds:.1f} s")
    _delete(space, document)
    return seconds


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
    return seconds


def _delete(space: Namespace, document: Json) -> None:
    space.kubectl("delete", "--filename=-", document=document)
    eventually(lambda: space.select("pods") + space.select("services"), lambda left: not left, within=_PATIENCE_SECONDS)
