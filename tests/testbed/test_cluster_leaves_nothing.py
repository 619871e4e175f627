"""However the cluster ends. Each test has a node of its own, so a cluster that is up stays up."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from testbed import base_image
from testbed.cache import CHECKOUT
from testbed.errors import SetupError
from testbed.image_store import ImageStore
from testbed.node import Node

pytestmark = pytest.mark.cluster


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path / "cluster")
    yield node
    node.stop()
    shutil.rmtree(node.home)


def test_cluster_down_ends_pods_and_commands_and_unmounts_their_volumes(node, tmp_path):
    with node.started(stay=True):
        ImageStore(node).load(base_image.sleeper())
    node.run("kubectl", "run", "sleeper", f"--image={base_image.SLEEPER}")
    node.run("kubectl", "wait", "--for=condition=Ready", "pod/sleeper", "--timeout=5m")
    container = node.run("kubectl", "get", "pod/sleeper", "-ojsonpath={..containerID}").rpartition("/")[2]
    command = subprocess.Popen(node.command("tail", "-f", "/dev/null"))
    wait_until(lambda: "tail" in processes_of(node).values())
    assert {"etcd", "kubelet", "containerd-shim", "sleep"} <= set(processes_of(node).values())
    assert mounts_of(node)
    assert cgroups_of(container)

    environment = {**os.environ, "TEXTGEN_TESTBED": str(tmp_path)}
    subprocess.run([CHECKOUT / "scripts/cluster", "down"], env=environment, check=True)

    assert command.wait(60) != 0
    wait_until(lambda: not processes_of(node))
    assert mounts_of(node) == []
    assert cgroups_of(container) == []


def test_a_failed_start_says_which_program_died(node):
    node.home.mkdir()
    node.images.write_text("a file where containerd wants its folder")
    with pytest.raises(SetupError, match=r"(?s)containerd exited with 1.*not a directory"), node.started(stay=True):
        pass
    assert processes_of(node) == {}
    assert mounts_of(node) == []


def test_a_program_is_restarted_on_request_and_otherwise_takes_the_node_with_it(node):
    restart = "from testbed.node_programs import restart; print(*restart('coredns'))"
    with node.started():
        old, new = node.run("env", f"PYTHONPATH={CHECKOUT / 'scripts'}", sys.executable, "-c", restart).split()
        assert old != new
        assert node.run("cat", f"/proc/{new}/comm").strip() == "coredns"
        subprocess.run(node.command("sh", "-c", f"kill -KILL {new}"), check=False)
        wait_until(lambda: not node.pid())
    assert "coredns exited with -9" in (node.logs / "init.log").read_text()


def test_killing_whoever_starts_it_ends_the_start(node):
    script = f"""
from pathlib import Path
from testbed.node import Node
with Node(Path({str(node.home)!r})).started(stay=True):
    input()
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=CHECKOUT / "scripts", stdin=subprocess.PIPE) as starter:
        wait_until(lambda: "kube-apiserver" in processes_of(node).values(), seconds=600)
        starter.kill()
    wait_until(lambda: not processes_of(node))
    assert mounts_of(node) == []


def processes_of(node):
    """The name of each process that sees a mount from the node's folder, by id. Pods see their root and volumes."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if _mounts(process, node):
                found[int(process.name)] = (process / "comm").read_text().strip()
    return found


def mounts_of(node):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            found += _mounts(process, node)
    return found


def _mounts(process, node):
    # A mount's source is given from its own file system's root, so only the path's end is sure to appear.
    mark = "/".join(node.home.parts[-3:])
    return [line for line in (process / "mountinfo").read_text().splitlines() if mark in line]


def cgroups_of(container):
    return [folder for folder, _, _ in os.walk("/sys/fs/cgroup") if folder.endswith(container)]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)
