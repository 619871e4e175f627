"""A second node, which joins the running test cluster for the length of a test. second_node_init.py is its inside.

It has its own kubelet, containerd, kube-proxy, pod network and image store. Its namespaces lie within the first node's,
so it cannot outlive the cluster.
"""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from testbed import base_image, cache, cluster, node_config
from testbed.errors import SetupError
from testbed.image_store import ImageStore
from testbed.node import Node

TOLERATION = {"key": node_config.SECOND_TAINT, "operator": "Exists"}
"""Only a pod that has it can land on the node."""
_RANKS = {"matchExpressions": [{"key": "textgen.dev/group", "operator": "Exists"}]}
_APART = {"topologyKey": "kubernetes.io/hostname", "labelSelector": _RANKS}
RANKS_APART = {
    "tolerations": [TOLERATION],
    "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [_APART]}},
}
"""The pod spec that puts a group's ranks on both nodes."""
SHARING_CORES = {
    "vllm": {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": "1"},
    "sglang": {"SGLANG_CPU_OMP_THREADS_BIND": "0-1"},
}
"""Both nodes are one machine, on which each engine would take the same cores, and spin on them while it waits."""


class _SecondNode(Node):
    _FIRST_PROCESS = "testbed.second_node_init"
    _READY_WHEN = (
        ("test", "-e", str(node_config.SECOND_MARKER)),
        ("kubectl", "wait", "--for=condition=Ready", f"node/{node_config.SECOND_NAME}"),
        ("kubectl", "--server=https://kubernetes.default", "--request-timeout=2s", "get", "--raw=/readyz"),
    )


class _ThisNode(Node):
    """The first node, for a process that is inside it already."""

    def command(self, *words: str | Path) -> list[str]:
        return list(map(str, words))


def _first() -> Node:
    return _ThisNode(cluster.node().home)


def node() -> Node:
    return _SecondNode(cache.root() / "second-node")


def named(name: str) -> Node:
    """Returns either node, as seen from inside the cluster."""
    return node() if name == node_config.SECOND_NAME else _first()


@contextlib.contextmanager
def joined(images: Sequence[str], engine_names: Sequence[str] = ()) -> Iterator[None]:
    """The node, with these of the first node's images and these engines', for the length of the block."""
    if not cluster.inside():
        raise SetupError("a second node joins from inside the test cluster: run this with scripts/in-cluster")
    with cache.locked("second-node"):
        _forget()  # A run that was killed leaves its Node behind, Ready.
        try:
            with node().started():
                store = ImageStore(node())
                for name in (base_image.SLEEPER, *images):
                    store.copy(name, ImageStore(_first()))
                cluster.load_engines(store, engine_names)
                yield
        finally:
            _forget()


def _forget() -> None:
    """Deletes the Node and its pods. With no kubelet to end them, the pods would hold up their namespaces' deletion."""
    delete = ("kubectl", "delete", "--wait=false")
    _first().run(*delete, "node", node_config.SECOND_NAME, "--ignore-not-found")
    on_it = f"--field-selector=spec.nodeName={node_config.SECOND_NAME}"
    _first().run(*delete, "pods", "--all-namespaces", on_it, "--force")
