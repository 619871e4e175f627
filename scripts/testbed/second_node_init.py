"""The second node's first process, in new namespaces within the first node's. It ends as node_init.py's does."""

import shutil
import socket
import sys
from pathlib import Path

from testbed import cluster, node_config, node_init, node_network, programs
from testbed.node import Node
from testbed.node_programs import Programs
from testbed.shell import run, succeeds

_FIRST_NETWORK = "/proc/1/ns/net"  # until this node mounts its own /proc
_ON_THE_FIRST = ("nsenter", f"--net={_FIRST_NETWORK}")
_LINK = node_config.SECOND_NAME


def main(node: Node) -> None:
    if not cluster.inside():
        sys.exit("this is not inside the test cluster, and it would add a link to the machine's own network")
    node_init.prepare(node, node_config.second_files(node.state, node.images, programs.servers() / "lib/cni"))
    shutil.copy(cluster.node().kubeconfig, node.kubeconfig)
    _link_to_the_first()
    # Copies of the first node's mounts would keep the files and networks of its pods after they are gone.
    run("umount", "--lazy", "/run", "/var/lib/kubelet", "/var/lib/cni")
    node_init.make_mounts(node.state)

    running = Programs(node.logs)
    running.start({"containerd": node_config.STORES["containerd"], **node_config.SECOND_AGENTS})
    node_config.SECOND_MARKER.touch()
    while True:
        running.reap()


def _link_to_the_first() -> None:
    socket.sethostname(node_config.SECOND_NAME)
    node_init.enable_forwarding()
    succeeds(*_ON_THE_FIRST, "ip", "link", "delete", _LINK)  # The kernel takes its time over the last run's.
    here = ["link set lo up", f"link add eth0 type veth peer name {_LINK} netns {_FIRST_NETWORK}", "link set eth0 up"]
    there = [f"link set {_LINK} up"]
    for family in node_network.families():
        here += [
            f"address add {family.second_node}/{family.prefix} dev eth0",
            f"route add {family.everywhere} via {family.second_gateway}",
        ]
        there += [
            f"address add {family.second_gateway}/{family.prefix} dev {_LINK}",
            f"route add {family.second_pods} via {family.second_node}",
        ]
    run("ip", "-batch", "-", stdin="\n".join(here) + "\n")
    run(*_ON_THE_FIRST, "ip", "-batch", "-", stdin="\n".join(there) + "\n")


if __name__ == "__main__":
    main(Node(Path(sys.argv[1])))
