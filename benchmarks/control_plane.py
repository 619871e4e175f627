"""A Kubernetes control plane on loopback, with no node. It needs no root, and leaves nothing behind."""

import contextlib
import json
import os
import secrets
import ssl
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import httpx

from benchmarks.figures import BenchmarkError
from testbed import programs
from testbed.kube import ClusterError, eventually
from testbed.shell import run
from textgen_cli.local import free_port

OPERATOR = "textgen-operator"
"""The user whose requests are the operator's."""

_ADMIN = "admin"
_START_SECONDS = 180
_GO_SETTINGS = {"GOGC": "400", "GOMEMLIMIT": "3GiB"}  # The servers spend memory to leave the operator more of the CPU.
_CONTROLLERS = ("deployment", "replicaset", "job", "garbage-collector", "serviceaccount")


@dataclass(frozen=True, slots=True)
class ControlPlane:
    api: httpx.Client
    """A client with an administrator's rights."""
    folder: Path

    @property
    def operators_kubeconfig(self) -> Path:
        return self.folder / OPERATOR


@contextlib.contextmanager
def running() -> Iterator[ControlPlane]:
    port, etcd, peers = free_port(), f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="textgen-control-plane-")))
        server, token = f"https://127.0.0.1:{port}", _write_credentials(folder, port)

        def start(name: str, *arguments: str) -> None:
            with (folder / f"{name}.log").open("w") as log:
                command = [str(programs.servers() / "bin" / name), *arguments]
                process = subprocess.Popen(command, cwd=folder, env=os.environ | _GO_SETTINGS, stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.kill)

        start(
            "etcd",
            *(f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}", f"--listen-peer-urls={peers}"),
            *("--unsafe-no-fsync", "--logger=zap"),
        )
        start(
            "kube-apiserver",
            *(f"--etcd-servers={etcd}", "--bind-address=127.0.0.1", f"--secure-port={port}"),
            *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *("--tls-cert-file=certificate", "--tls-private-key-file=key", "--token-auth-file=tokens.csv"),
            *("--service-account-key-file=key", "--service-account-signing-key-file=key"),
            *(f"--service-account-issuer={server}", "--service-cluster-ip-range=10.96.0.0/16"),
        )
        trust = ssl.create_default_context(cafile=folder / "certificate")
        headers = {"Authorization": f"Bearer {token}"}
        api = stack.enter_context(
            httpx.Client(base_url=server, verify=trust, headers=headers, timeout=120, trust_env=False)
        )
        _await_ready(api, folder / "kube-apiserver.log")
        start(
            "kube-controller-manager",
            *(f"--kubeconfig={_ADMIN}", "--leader-elect=false", "--secure-port=0"),
            f"--controllers={','.join(f'{name}-controller' for name in _CONTROLLERS)}",
            # At its default of 20 requests a second, 5,000 Jobs would take half an hour.
            *("--kube-api-qps=200", "--kube-api-burst=200"),
        )
        yield ControlPlane(api, folder)


def _write_credentials(folder: Path, port: int) -> str:
    """Writes the server's certificate and each user's kubeconfig, and returns the administrator's token."""
    run(
        programs.servers() / "bin/openssl",
        *("req", "-x509", "-newkey", "rsa:2048", "-noenc", "-keyout", folder / "key", "-out", folder / "certificate"),
        *("-subj", "/CN=control-plane", "-addext", "subjectAltName=IP:127.0.0.1"),
    )
    tokens = {user: secrets.token_hex(16) for user in (_ADMIN, OPERATOR)}
    (folder / "tokens.csv").write_text("".join(f"{token},{user},{user}\n" for user, token in tokens.items()))
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(folder / "certificate")}
    for user, token in tokens.items():
        kubeconfig = {
            "current-context": "only",
            "contexts": [{"name": "only", "context": {"cluster": "only", "user": user}}],
            "clusters": [{"name": "only", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
        }
        (folder / user).write_text(json.dumps(kubeconfig))
    return tokens[_ADMIN]


def _await_ready(api: httpx.Client, log: Path) -> None:
    def is_ready() -> bool:
        with contextlib.suppress(httpx.TransportError):
            return api.get("/readyz").is_success
        return False

    try:
        eventually(is_ready, within=_START_SECONDS)
    except ClusterError:
        raise BenchmarkError(f"the API server did not start:\n{log.read_text()[-3000:]}") from None
