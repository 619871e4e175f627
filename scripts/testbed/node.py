"""A node of the test cluster, seen from outside: start it, run commands in it, stop it. node_init.py is the inside."""

import contextlib
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from testbed import model, node_config, node_network, programs
from testbed.errors import SetupError
from testbed.shell import run

_START_SECONDS = 300


def identity(pid: int) -> str | None:
    """A live process's id with its start time, which tells it from a later process with the same id."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields[0] == "Z" else f"{pid} {fields[19]}"


@dataclass(frozen=True)
class Node:
    home: Path

    _FIRST_PROCESS: ClassVar[str] = "testbed.node_init"
    _READY_WHEN: ClassVar[Sequence[Sequence[str]]] = (
        ("test", "-e", str(node_config.MARKER)),
        ("kubectl", "wait", "--for=condition=Ready", f"node/{node_config.NAME}"),
        ("kubectl", "get", "serviceaccount/default", "configmap/kube-root-ca.crt"),
        # By name and through its Service: DNS and kube-proxy work.
        ("kubectl", "--server=https://kubernetes.default", "--request-timeout=2s", "get", "--raw=/readyz"),
    )

    @property
    def images(self) -> Path:
        """containerd's store, which outlives a run."""
        return self.home / "containerd"

    @property
    def state(self) -> Path:
        """The folder of configuration, logs and pods' files, which each start replaces."""
        return self.home / "state"

    @property
    def logs(self) -> Path:
        return self.state / "logs"

    @property
    def kubeconfig(self) -> Path:
        return self.state / "kubeconfig"

    @property
    def identity_file(self) -> Path:
        return self.state / "first-process"

    @property
    def network(self) -> str:
        """The IP families with which it was last started."""
        record = self.state / "network"
        return record.read_text() if record.exists() else "ipv4"

    def pid(self) -> int | None:
        """The id of the node's first process, while it runs."""
        try:
            recorded = self.identity_file.read_text()
        except FileNotFoundError:
            return None
        pid = int(recorded.split()[0]) if recorded else None
        return pid if pid and identity(pid) == recorded else None

    @contextlib.contextmanager
    def started(self, *, stay: bool = False) -> Iterator[None]:
        """Run the node for the block, and with `stay` also after it, unless it fails or this process is killed."""
        environment = self._server_environment()
        model.folder()  # The node serves it, and has no way out to download it.
        self.stop()
        if self.state.exists():
            shutil.rmtree(self.state)
        self.logs.mkdir(parents=True)
        self.state.chmod(0o700)
        (self.state / "network").write_text(node_network.chosen())
        # The node ends when this pipe closes, unless something was written to it first.
        nodes_end, our_end = os.pipe()
        with (self.logs / "init.log").open("w") as log:
            namespaces = ("unshare", "--net", "--mount", "--pid", "--uts", "--fork", "--kill-child")
            process = subprocess.Popen(
                [*namespaces, sys.executable, "-m", self._FIRST_PROCESS, self.home],
                cwd=Path(__file__).parents[1],
                env=environment,
                stdin=nodes_end,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        os.close(nodes_end)
        staying = False
        try:
            self._wait_until_ready(process)
            yield
            staying = stay and bool(os.write(our_end, b"stay"))
        finally:
            os.close(our_end)
            if not staying:
                self.stop()
                process.wait()

    def stop(self) -> None:
        if pid := self.pid():
            with contextlib.suppress(ProcessLookupError), os.fdopen(os.pidfd_open(pid)) as process:
                signal.pidfd_send_signal(process.fileno(), signal.SIGKILL)
                # The kernel lets a namespace's first process end only after all the others.
                if not select.select([process], [], [], 120)[0]:
                    raise SetupError(f"the cluster's first process, {pid}, is still ending 120 s after SIGKILL")
        self._remove_cgroups()

    def command(self, *words: str | Path) -> list[str]:
        """The command line that runs `words` inside the node, in the current folder. It wants `environment()`."""
        if not (pid := self.pid()):
            raise SetupError("the test cluster is not running: start it with `make cluster-up`")
        enter = ("nsenter", f"--target={pid}", "--net", "--mount", "--pid", "--uts", f"--wdns={Path.cwd()}")
        return [*enter, "--", *map(str, words)]

    def environment(self) -> dict[str, str]:
        path = f"{Path(sys.executable).parent}:{programs.clients()}:{os.environ['PATH']}"
        inherited = _without_proxies(dict(os.environ))
        return {**inherited, **self._client_settings(), "PATH": path, node_network.VARIABLE: self.network}

    def run(self, *words: str | Path, stdin: str = "") -> str:
        return run(*self.command(*words), env=self.environment(), stdin=stdin)

    def ctr(self, *arguments: str | Path) -> str:
        return self.run(programs.system() / "usr/bin/ctr", "--namespace=k8s.io", *arguments)

    def _client_settings(self) -> dict[str, str]:
        return {"KUBECONFIG": str(self.kubeconfig), "KUBECACHEDIR": str(self.state / "kubectl-cache")}

    def _server_environment(self) -> dict[str, str]:
        environment = _without_proxies(programs.system_environment())
        path = f"{programs.servers()}/bin:{programs.clients()}:{environment['PATH']}"
        return {**environment, **self._client_settings(), "PATH": path}

    def _wait_until_ready(self, process: subprocess.Popen[bytes]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        for check in self._READY_WHEN:
            while True:
                try:
                    self.run(*check)
                    break
                except SetupError as error:
                    if process.poll() is not None:
                        cause = (self.logs / "init.log").read_text()
                        raise SetupError(f"the cluster stopped while starting: {cause}") from error
                    if time.monotonic() > deadline:
                        raise SetupError(f"the cluster did not start in time; see {self.logs}. {error}") from error
                    time.sleep(0.3)

    def _remove_cgroups(self) -> None:
        """Control groups belong to no namespace, so those of killed containers stay, empty."""
        for container in self.images.glob("io.containerd.grpc.v1.cri/*/*"):
            for pattern in ("k8s.io/", "*/k8s.io/"):
                for group in Path("/sys/fs/cgroup").glob(pattern + container.name):
                    with contextlib.suppress(OSError):
                        group.rmdir()


def _without_proxies(environment: dict[str, str]) -> dict[str, str]:
    """No proxy can be reached from the node."""
    return {name: value for name, value in environment.items() if not name.lower().endswith("_proxy")}
