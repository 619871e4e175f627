"""Two routers and two replicas, which find each other in the cluster's DNS."""

import json

import httpx
import pytest

from testbed.kube import eventually
from tests.support.load import no_request_fails

LATER = [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Go on."}]


@pytest.mark.matrix
def test_a_conversation_keeps_its_pod_and_replacing_every_pod_fails_no_request(space, serve):
    serve(space, replicas=2, routing={})
    servers = [pod["metadata"]["name"] for pod in space.serving_pods("smol", 2)]

    def known_to_routers():
        routers = space.select("pods", "textgen.dev/service=smol,textgen.dev/component=router")
        statuses = (space.get("pods", f"{pod['metadata']['name']}:9090/proxy/status") for pod in routers)
        return [status and status["readyPods"] for status in statuses]

    def logged(pod):
        lines = map(json.loads, space.kubectl("logs", pod, "--container=runtime").splitlines())
        return [line["id"] for line in lines if line.get("id", "").startswith("talk-")]

    eventually(known_to_routers, lambda counts: counts == [2, 2])
    with space.api_url("smol") as url:
        eventually(lambda: "x-textgen-revision" in httpx.get(f"{url}/models", trust_env=False).headers)
        for turns in range(3):
            for number in range(20):  # each on a connection of its own, and so by either router
                body = {
                    "messages": [{"role": "user", "content": f"Question {number}"}, *LATER * turns],
                    "max_tokens": 1,
                }
                headers = {"x-request-id": f"talk-{number}"}
                httpx.post(f"{url}/chat/completions", json=body, headers=headers, trust_env=False).raise_for_status()
    one, other = eventually(lambda: list(map(logged, servers)), lambda ids: sum(map(len, ids)) == 60)
    assert (bool(one), bool(other), set(one) & set(other)) == (True, True, set())

    with no_request_fails(space, clients=4):
        space.kubectl("delete", "pod", *servers)
        space.serving_pods("smol", 2)
