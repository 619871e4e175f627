"""A node without a kubelet, on which inspections end as if they had run: one machine cannot run a thousand pods.

The real scheduler binds pods to it. Each then gets one status, that of a finished pod, where a kubelet would send three
or four.
"""

import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime

import httpx

from testbed.kube import Json
from textgen_runtime.protocol.weights import Report

_NAME = "without-kubelet"
_LABELS = {"kubernetes.io/hostname": _NAME}
_TAINT = {"key": _NAME, "effect": "NoSchedule"}
# Any taint: with no heartbeat it soon counts as unreachable, and Kubernetes remembers that of a deleted node's name.
PLACEMENT = {"nodeSelector": _LABELS, "tolerations": [{"operator": "Exists"}]}
"""What sends a pod there. No other pod goes."""


@contextlib.contextmanager
def node(api: httpx.Client) -> Iterator[None]:
    room = {"cpu": "1000", "memory": "1Ti", "pods": "10000"}
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    manifest = {"metadata": {"name": _NAME, "labels": _LABELS}, "spec": {"taints": [_TAINT]}, "status": status}
    api.post("/api/v1/nodes", json=manifest).raise_for_status()
    try:
        yield
    finally:
        api.delete(f"/api/v1/nodes/{_NAME}")


def finish_pods(api: httpx.Client, report: Report) -> set[str]:
    """Ends every pod that waits on the node with this report, and gives their UIDs."""
    waiting = {"fieldSelector": f"spec.nodeName={_NAME},status.phase=Pending", "resourceVersion": "0"}
    pods = api.get("/api/v1/pods", params=waiting).raise_for_status().json()["items"]
    for pod in pods:
        path = "/api/v1/namespaces/{namespace}/pods/{name}/status".format(**pod["metadata"])
        patch = {"status": _finished(pod, report)}
        reply = api.patch(path, json=patch, headers={"Content-Type": "application/merge-patch+json"})
        if reply.status_code != httpx.codes.NOT_FOUND:  # The list is from a cache.
            reply.raise_for_status()
    return {pod["metadata"]["uid"] for pod in pods}


def _finished(pod: Json, report: Report) -> Json:
    (container,) = pod["spec"]["containers"]
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    ended = {"exitCode": 0, "reason": "Completed", "message": report.encode().decode(), "finishedAt": now}
    status = {"name": container["name"], "image": container["image"], "state": {"terminated": ended}}
    return {"phase": "Succeeded", "containerStatuses": [status]}
