"""The cluster that the end-to-end tests run on.

The tests install and delete cluster-wide objects, so they never use whichever kubeconfig is current: only the test
cluster, from inside it, or the one that TEXTGEN_E2E_KUBECONFIG names.
"""

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from testbed import cluster, machine, node_config, programs
from testbed.errors import SetupError

KUBECONFIG = "TEXTGEN_E2E_KUBECONFIG"
VALUES = "TEXTGEN_E2E_VALUES"
HOST_ADDRESS = "TEXTGEN_E2E_HOST_ADDRESS"


@dataclass(frozen=True)
class Target:
    kubeconfig: Path
    values: Path
    """Helm values that name the images and the hub."""
    host_address: str | None
    """Where pods reach a server that a test starts, if anywhere."""
    is_test_cluster: bool
    """If so, the addresses and names of pods and Services work from this process."""

    def kubectl(self, *arguments: str | Path) -> list[str]:
        """A command line to run."""
        return self._command("kubectl", *arguments)

    def helm(self, *arguments: str | Path) -> list[str]:
        return self._command("helm", *arguments)

    @contextlib.contextmanager
    def service_url(self, namespace: str, name: str, port: int = 80) -> Iterator[str]:
        """A Service's URL. On someone's own cluster that is a forwarded port, which needs a running pod."""
        if self.is_test_cluster:
            yield f"http://{name}.{namespace}.svc.cluster.local:{port}"
            return
        forward = self.kubectl("port-forward", f"--namespace={namespace}", f"service/{name}", f":{port}")
        with subprocess.Popen(forward, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout
                if not (address := re.search(r"127\.0\.0\.1:\d+", process.stdout.readline())):
                    raise SetupError(f"kubectl could not forward port {port} of the Service {namespace}/{name}")
                yield f"http://{address[0]}"
            finally:
                process.terminate()

    def _command(self, program: str, *arguments: str | Path) -> list[str]:
        path = shutil.which(program) or programs.clients() / program
        return [str(path), f"--kubeconfig={self.kubeconfig}", *map(str, arguments)]


def is_named() -> bool:
    """Whether the user has named a cluster of their own."""
    return bool(os.environ.get(KUBECONFIG))


def unavailable() -> str | None:
    if is_named() or cluster.inside():
        return None
    return machine.cannot_run_cluster() or f"not inside the test cluster: run `make test-cluster`, or set {KUBECONFIG}"


def current() -> Target:
    if reason := unavailable():
        raise SetupError(reason)
    if is_named():
        return Target(_file(KUBECONFIG), _file(VALUES), os.environ.get(HOST_ADDRESS), is_test_cluster=False)
    return Target(cluster.node().kubeconfig, cluster.chart_values(), node_config.ADDRESS, is_test_cluster=True)


def _file(variable: str) -> Path:
    value = os.environ.get(variable, "")
    if not Path(value).is_file():
        raise SetupError(f"{variable} is {value!r}, which is not a file: see docs/testing.md")
    return Path(value).resolve()
