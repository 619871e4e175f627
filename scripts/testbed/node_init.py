"""The node's first process, in new network, mount, process and host name namespaces.

When it ends the kernel kills every process of the node, and with the last of them go its mounts and its network. So
stopping the cluster is one signal, and this process ends whenever the cluster should not go on: when one of its
programs dies unasked, or when whoever started it closes standard input without first asking it to stay.
"""

import os
import socket
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from testbed import model, node_config, node_network, programs
from testbed.hub import Hub
from testbed.node import Node, identity
from testbed.node_programs import Programs
from testbed.shell import run, succeeds

# The kubelet sets these for the whole machine unless it finds them so. It is shown files that say they are.
_KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}
_FORWARDING = {node_network.IPV4: "ipv4/ip_forward", node_network.IPV6: "ipv6/conf/all/forwarding"}


def prepare(node: Node, files: Mapping[str, str]) -> None:
    """Ties this process to its starter, and moves it into a state folder that holds these files."""
    threading.Thread(target=_end_if_abandoned, daemon=True).start()
    # /proc is still the starter's, so this is the id by which the starter knows this process.
    node.identity_file.write_text(identity(int(Path("/proc/self").readlink().name)) or "")
    for name, content in files.items():
        (node.state / name).parent.mkdir(exist_ok=True)
        (node.state / name).write_text(content)
    os.chdir(node.state)


def main(node: Node) -> None:
    prepare(node, node_config.files(node.state, node.images, programs.servers() / "lib/cni"))
    make_mounts(node.state)
    _make_network()
    run("openssl", "genrsa", "-out", "accounts.key", "2048")

    running = Programs(node.logs)
    running.start(node_config.STORES)
    with Hub(node_config.ADDRESS, node_config.HUB_PORT) as hub:
        hub.add(model.REPO, model.folder())
        while not succeeds("kubectl", "--kubeconfig=kubeconfig", "get", "--raw=/readyz"):
            running.reap(os.WNOHANG)
            time.sleep(0.2)
        running.start(node_config.CLIENTS)
        node_config.MARKER.touch()
        while True:
            running.reap()


def _end_if_abandoned() -> None:
    if not os.read(sys.stdin.fileno(), 1):
        os._exit(1)


def make_mounts(state: Path) -> None:
    # unshare has cut these mounts off from the machine's. The kubelet needs them shared among themselves.
    run("mount", "--make-rshared", "/")
    run("mount", "-t", "proc", "proc", "/proc")
    for folder in ("/run", "/var/log"):
        run("mount", "-t", "tmpfs", "tmpfs", folder)
    for name in ("kubelet", "cni"):
        source, target = state / "var" / name, Path("/var/lib", name)
        source.mkdir(parents=True)
        target.mkdir(exist_ok=True)
        run("mount", "--bind", source, target)
    for name in ("resolv.conf", "hosts"):
        target = Path("/etc", name).resolve()
        if not target.exists():  # systemd's is a link into /run, which is empty here.
            target.parent.mkdir(parents=True, exist_ok=True)
            target.touch()
        run("mount", "--bind", state / name, target)
    for setting, value in _KERNEL_SETTINGS.items():
        copy = Path("/run", setting.replace("/", "."))
        copy.write_text(f"{value}\n")
        run("mount", "--bind", copy, Path("/proc/sys", setting))


def enable_forwarding() -> None:
    for family in node_network.families():
        if family is node_network.IPV6:
            # A new address cannot be used until it has been checked for duplicates, and nobody here has one.
            Path("/proc/sys/net/ipv6/conf/default/accept_dad").write_text("0")
        Path("/proc/sys/net", _FORWARDING[family]).write_text("1")


def _make_network() -> None:
    """Service addresses need a default route to be translated on. This one leads nowhere."""
    socket.sethostname(node_config.NAME)
    commands = [
        "link set lo up",
        "link add eth0 type veth peer name nowhere",
        "link set nowhere up",
        "link set eth0 up",
    ]
    enable_forwarding()
    for family in node_network.families():
        commands += [f"address add {family.node}/{family.prefix} dev eth0", f"route add {family.everywhere} dev eth0"]
    run("ip", "-batch", "-", stdin="\n".join(commands) + "\n")


if __name__ == "__main__":
    main(Node(Path(sys.argv[1])))
