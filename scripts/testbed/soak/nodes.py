"""The faults that need the second node. It is there only for them, and is left with no pod."""

from testbed import node_config, second_node
from testbed.kube import ClusterError, Json, eventually
from testbed.soak.stage import NAME, REPLICAS, Stage

_SECOND = node_config.SECOND_NAME
_IS_SECOND = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [_SECOND]}]}
_PREFERRED = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": _IS_SECOND}]}


def drain(stage: Stage) -> str:
    """Both pods first move to the second node, so that only the budget keeps the drain from taking both at once."""
    stage.join_second_node()
    try:
        pod = {"tolerations": [second_node.TOLERATION], "affinity": {"nodeAffinity": _PREFERRED}}
        stage.space.patch(NAME, podTemplate={"spec": pod})
        stage.settle()
        if (before := _nodes(stage.space.pods(NAME))) != [_SECOND] * REPLICAS:
            raise ClusterError(f"the pods were to move to {_SECOND}, but are on {before}")
        said: list[str] = []
        eventually(lambda: _try_to_drain(stage, said), within=stage.patience)
        stage.settle()
    finally:
        stage.second_node.close()
    if not (refusals := "".join(said).count("disruption budget")):
        raise ClusterError(f"the budget held up no eviction: {said}")
    return f"{REPLICAS} pods were evicted from {_SECOND}; the budget refused {refusals} times"


def span_nodes(stage: Stage) -> str:
    """One replica takes the place of both, since two groups would be four engines."""
    stage.join_second_node()
    stage.space.patch(NAME, replicas=1, accelerator={"nodes": 2}, podTemplate={"spec": second_node.RANKS_APART})
    stage.settle()
    if (nodes := _nodes(stage.objects("pods"))) != [node_config.NAME, _SECOND]:
        raise ClusterError(f"the ranks were to span both nodes, but are on {nodes}")
    return f"ranks on {' and '.join(nodes)}"


def return_to_one_node(stage: Stage) -> str:
    """The second replica comes afterwards, or it would be a group too."""
    try:
        pod = dict.fromkeys(second_node.RANKS_APART)
        stage.space.patch(NAME, accelerator={"nodes": None}, podTemplate={"spec": pod})
        stage.settle()
    finally:
        stage.second_node.close()
        stage.space.patch(NAME, replicas=REPLICAS)
    return "no object of the group is left"


def _try_to_drain(stage: Stage, said: list[str]) -> bool:
    """kubectl cordons the node, and asks the eviction API for each pod again and again."""
    result = stage.space.try_kubectl("drain", _SECOND, "--delete-emptydir-data", "--timeout=60s")
    said.append(result.stderr)
    return result.returncode == 0


def _nodes(pods: list[Json]) -> list[str]:
    return sorted(pod["spec"]["nodeName"] for pod in pods)
