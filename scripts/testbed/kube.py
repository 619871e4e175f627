"""A cluster as its user drives it: writes go through kubectl and helm, and reads through one `kubectl proxy`."""

import base64
import contextlib
import json
import re
import shlex
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx

from testbed import second_node
from testbed.cache import CHECKOUT
from testbed.errors import SetupError
from testbed.target import Target

Json = dict[str, Any]
"""An object, or a part of one, as the API server gives it."""

_Seen = TypeVar("_Seen")

_GROUPS = {
    "textgenservices": "apis/textgen.dev/v1alpha1",
    "textgengateways": "apis/textgen.dev/v1alpha1",
    "deployments": "apis/apps/v1",
    "replicasets": "apis/apps/v1",
    "statefulsets": "apis/apps/v1",
    "controllerrevisions": "apis/apps/v1",
    "poddisruptionbudgets": "apis/policy/v1",
    "networkpolicies": "apis/networking.k8s.io/v1",
    "jobs": "apis/batch/v1",
    "leases": "apis/coordination.k8s.io/v1",
    "endpointslices": "apis/discovery.k8s.io/v1",
}
_RELEASE = "textgen"
_CHART = "charts/textgen-operator"
NODE_CACHE = "/run/textgen-test-cache"  # In the test cluster, /run is its own.
_PATIENCE_SECONDS = 300  # Ample on a slow machine, and shorter than the operator's resync and a pod's grace period.


class ClusterError(SetupError):
    """The cluster refused a command, or did not reach a state in time."""


def eventually(
    look: Callable[[], _Seen], holds: Callable[[_Seen], object] = bool, *, within: float = _PATIENCE_SECONDS
) -> _Seen:
    """What `look` returns once it holds. A failure shows what it returned last."""
    deadline = time.monotonic() + within
    while True:
        is_last_look = time.monotonic() > deadline
        if holds(seen := look()):
            return seen
        if is_last_look:
            raise ClusterError(f"after {within} s it is still {seen!r}")
        time.sleep(0.25)


def condition(status: Json, type_: str) -> Json:
    return next((each for each in status.get("conditions", []) if each["type"] == type_), {})


def container_status(pod: Json, name: str) -> Json:
    status: Json = next(each for each in pod["status"]["containerStatuses"] if each["name"] == name)
    return status


def kill_container(pod: Json, name: str, signal: str = "SIGKILL") -> None:
    """On the test cluster, from the node: inside its container, a first process cannot be sent SIGKILL."""
    container = container_status(pod, name)["containerID"].removeprefix("containerd://")
    second_node.named(pod["spec"]["nodeName"]).ctr("tasks", "kill", f"--signal={signal}", container)


class Namespace:
    def __init__(self, target: Target, api: httpx.Client, name: str) -> None:
        self.target, self._api, self.name = target, api, name

    def try_kubectl(self, *arguments: str | Path, document: object = None) -> subprocess.CompletedProcess[str]:
        command = self.target.kubectl(f"--namespace={self.name}", *arguments)
        return subprocess.run(command, input=json.dumps(document), capture_output=True, text=True, timeout=120)

    def kubectl(self, *arguments: str | Path, document: object = None) -> str:
        return _output(self.try_kubectl(*arguments, document=document))

    def apply(self, document: object) -> None:
        self.kubectl("apply", "--filename=-", document=document)

    def patch(self, name: str, **spec: object) -> None:
        self.kubectl("patch", "tgs", name, "--type=merge", f"--patch={json.dumps({'spec': spec})}")

    def annotate(self, name: str, change: str) -> None:
        self.kubectl("annotate", "tgs", name, "--overwrite", change)

    def set_secret(self, name: str, **values: str) -> None:
        self.kubectl("apply", "--filename=-", "--server-side", document=_secret(name, values))

    def offer_volume(self, folder: Path, mode: str) -> None:
        """Makes the node's folder a PersistentVolume of the class named as this namespace, with which it goes."""
        folder.mkdir(exist_ok=True)
        folder.chmod(0o777)  # fsGroup does not apply to a hostPath.
        uid = self._api.get(f"/api/v1/namespaces/{self.name}").raise_for_status().json()["metadata"]["uid"]
        owner = {"apiVersion": "v1", "kind": "Namespace", "name": self.name, "uid": uid}
        metadata = {"name": f"{self.name}-{uuid.uuid4().hex[:8]}", "ownerReferences": [owner]}
        spec = {
            "storageClassName": self.name,
            "accessModes": [mode],
            "capacity": {"storage": "1Gi"},
            "hostPath": {"path": str(folder)},
        }
        self.apply({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec})

    def get(self, plural: str, name: str) -> Json | None:
        """`None` unless it is there and answers."""
        reply = self._api.get(f"{self._path(plural)}/{name}")
        return reply.json() if reply.is_success else None

    def select(self, plural: str, labels: str = "") -> list[Json]:
        reply = self._api.get(self._path(plural), params={"labelSelector": labels}).raise_for_status()
        return list(reply.json()["items"])

    def pods(self, service: str) -> list[Json]:
        """The model's pods, less those that are stopping or have ended."""
        pods = self.unended_pods(f"textgen.dev/service={service},textgen.dev/component=server")
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def unended_pods(self, labels: str) -> list[Json]:
        """Leaves out ended pods, such as one that the kubelet refused for a device that only the scheduler knew of."""
        return [pod for pod in self.select("pods", labels) if pod["status"]["phase"] not in ("Failed", "Succeeded")]

    def lives(self, service: str) -> dict[tuple[str, str], int]:
        """Changes when a pod is replaced or one of its containers restarts."""
        return {
            (pod["metadata"]["uid"], container["name"]): container["restartCount"]
            for pod in self.pods(service)
            for container in pod["status"].get("containerStatuses", [])
        }

    def events(self, service: str) -> list[Json]:
        events = self.select("events")
        subject = {"kind": "TextGenService", "name": service}
        return [event for event in events if subject.items() <= event["involvedObject"].items()]

    def wait_for_events(self, service: str, *reasons: str) -> None:
        """The operator posts an Event after the status that it tells of."""
        eventually(lambda: {event["reason"] for event in self.events(service)}, set(reasons).issubset)

    def status(self, service: str) -> Json:
        """Empty until the operator has seen the current spec."""
        if not (found := self.get("textgenservices", service)):
            raise ClusterError(f"cannot read the TextGenService {self.name}/{service}")
        status: Json = found.get("status", {})
        return status if status.get("observedGeneration") == found["metadata"]["generation"] else {}

    def wait_for(self, service: str, reason: str, *, within: float = _PATIENCE_SECONDS) -> Json:
        """The status, once its Ready condition has this reason."""
        return eventually(
            lambda: self.status(service), lambda now: condition(now, "Ready").get("reason") == reason, within=within
        )

    @contextlib.contextmanager
    def api_url(self, service: str) -> Iterator[str]:
        """Once it answers: kube-proxy learns of a ready pod up to a second after the operator does."""

        def answers() -> bool:
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(f"{url}/health", trust_env=False).is_success
            return False

        with self.target.service_url(self.name, service) as url:
            eventually(answers)
            yield f"{url}/v1"

    def serving_pods(self, service: str, count: int, *, within: float = _PATIENCE_SECONDS) -> list[Json]:
        """Once exactly so many serve the current spec, by the status and by the pods, which it may lag behind."""

        def look() -> tuple[Json, list[str | None]]:
            status, pods[:] = self.status(service), self.pods(service)
            return status, [condition(pod["status"], "Ready").get("status") for pod in pods]

        def serves(seen: tuple[Json, list[str | None]]) -> bool:
            status, readiness = seen
            is_serving = condition(status, "Ready").get("reason") == "Serving"
            return is_serving and status["readyReplicas"] == count and readiness == ["True"] * count

        pods: list[Json] = []
        eventually(look, serves, within=within)
        return pods

    def _path(self, plural: str) -> str:
        return f"/{_GROUPS.get(plural, 'api/v1')}/namespaces/{self.name}/{plural}"


def _output(result: subprocess.CompletedProcess[str]) -> str:
    if result.returncode:
        raise ClusterError(f"`{shlex.join(result.args)}` exited with {result.returncode}: {result.stderr}")
    return result.stdout


def _secret(name: str, values: Mapping[str, str]) -> Json:
    data = {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}


class Cluster:
    def __init__(self, target: Target, api: httpx.Client) -> None:
        self.target, self.api = target, api

    @classmethod
    @contextlib.contextmanager
    def connected(cls, target: Target) -> Iterator[Self]:
        with subprocess.Popen(target.kubectl("proxy", "--port=0"), stdout=subprocess.PIPE, text=True) as proxy:
            try:
                if not (proxy.stdout and (address := re.search(r"127\.0\.0\.1:\d+", proxy.stdout.readline()))):
                    raise ClusterError(f"`kubectl proxy` did not start with {target.kubeconfig}")
                with httpx.Client(base_url=f"http://{address[0]}", timeout=30, trust_env=False) as api:
                    yield cls(target, api)
            finally:
                proxy.terminate()

    @contextlib.contextmanager
    def namespace(self, level: str = "restricted") -> Iterator[Namespace]:
        """A new one that enforces this Pod Security level."""
        space = Namespace(self.target, self.api, f"textgen-test-{uuid.uuid4().hex[:8]}")
        metadata = {"name": space.name, "labels": {"pod-security.kubernetes.io/enforce": level}}
        self.api.post("/api/v1/namespaces", json={"metadata": metadata}).raise_for_status()
        try:
            eventually(lambda: space.get("serviceaccounts", "default"))
            yield space
        finally:
            # A namespace's deletion may sit out half of a pod's grace period before it gets to the services.
            for plural in ("textgenservices", "textgengateways"):
                self.api.delete(f"/{_GROUPS[plural]}/namespaces/{space.name}/{plural}")
            self.api.delete(f"/api/v1/namespaces/{space.name}")

    @contextlib.contextmanager
    def operator(self, *options: str, checkout: Path = CHECKOUT) -> Iterator["Operator"]:
        """The release that is already installed, as `make demo` leaves one, or else one for the length of the block."""
        query = {"fieldSelector": "metadata.name=textgen-operator"}
        if found := self.api.get("/apis/apps/v1/deployments", params=query).json()["items"]:
            metadata = found[0]["metadata"]
            home = Namespace(self.target, self.api, metadata["namespace"])
            yield Operator(home, metadata["annotations"]["meta.helm.sh/release-name"]).upgrade(
                *options, checkout=checkout
            )
            return
        with self.namespace() as home:
            operator = Operator(home, _RELEASE)
            try:
                yield operator.upgrade(*options, checkout=checkout)
            finally:
                operator.helm("uninstall", _RELEASE, "--ignore-not-found")


class Operator:
    def __init__(self, home: Namespace, release: str) -> None:
        self.home, self._release = home, release

    def helm(self, *arguments: str | Path) -> None:
        command = self.home.target.helm(f"--namespace={self.home.name}", *arguments)
        _output(subprocess.run(command, capture_output=True, text=True, timeout=300))

    def upgrade(self, *options: str, checkout: Path = CHECKOUT) -> Self:
        chart, values = checkout / _CHART, f"--values={self.home.target.values}"
        # An uninstalled release leaves its CRD behind.
        self.helm(
            "upgrade",
            "--install",
            "--take-ownership",
            self._release,
            chart,
            values,
            f"--set=nodeCache.root={NODE_CACHE}",
            *options,
        )
        self._wait()
        return self

    def log(self) -> str:
        return self.home.kubectl("logs", "deployment/textgen-operator")

    @contextlib.contextmanager
    def killed(self) -> Iterator[None]:
        """With no time to finish anything, and down for the length of the block."""
        self.home.kubectl("scale", "deployment/textgen-operator", "--replicas=0")
        try:
            self.home.kubectl("delete", "pods", "--selector=app.kubernetes.io/name=textgen-operator", "--now")
            eventually(self.pods, lambda pods: not pods)
            yield
        finally:
            self.scale(1)

    def scale(self, replicas: int) -> None:
        self.home.kubectl("scale", "deployment/textgen-operator", f"--replicas={replicas}")
        self._wait()

    def pods(self) -> list[Json]:
        return self.home.select("pods", "app.kubernetes.io/name=textgen-operator")

    def leader(self) -> Json | None:
        """The pod that the Lease names, if it is still there."""
        holder = (self.home.get("leases", "textgen-operator") or {}).get("spec", {}).get("holderIdentity")
        return next((pod for pod in self.pods() if pod["metadata"]["name"] == holder), None)

    def _wait(self) -> None:
        self.home.kubectl("rollout", "status", "deployment/textgen-operator", "--timeout=100s")
