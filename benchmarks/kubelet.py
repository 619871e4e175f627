"""A stand-in for the kubelet, under which inspections end as if they had run: one machine cannot run a thousand pods.

Each pod gets one status, that of a finished pod, where a scheduler and a kubelet would send four or five.
"""

from datetime import UTC, datetime

import httpx

from testbed.kube import Json
from textgen_runtime.protocol.weights import Report


def finish_pods(api: httpx.Client, report: Report) -> set[str]:
    """Ends every pending pod with this report as its result, and returns their UIDs."""
    waiting = {"fieldSelector": "status.phase=Pending", "resourceVersion": "0"}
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
