"""The programs that the test cluster and the tests run, installed into the cache and never into the system.

conda-forge has most of them. The rest are the distribution's packages, unpacked rather than installed: its containerd
would replace Docker's. Those cannot be pinned, since the archive drops a version when it publishes the next.
"""

import contextlib
import os
from pathlib import Path

from testbed import cache, conda
from testbed.errors import SetupError
from testbed.shell import run

_CLIENTS = ("kubernetes-client ==1.34.3", "kubernetes-helm ==4.2.0")
_SERVERS = (
    "kubernetes-server ==1.34.3",
    "kubernetes-node ==1.34.3",
    "etcd ==3.4.16",
    "coredns ==1.8.4",
    "cni-plugins ==1.3.0",
    "runc ==1.4.1",
    "openssl 3.*",
)
_BUILDAH = ("buildah ==1.43.0", "netavark ==1.17.2")
_SYSTEM = ("containerd", "nftables", "iproute2", "mmdebstrap", "debian-archive-keyring")


def clients() -> Path:
    """The folder that holds kubectl and helm. It needs neither root nor a cluster."""
    return _conda("clients", _CLIENTS) / "bin"


def servers() -> Path:
    return _conda("servers", _SERVERS)


def buildah() -> Path:
    return _conda("buildah", _BUILDAH)


def prometheus() -> Path:
    """The Prometheus that scrapes a service in the test cluster."""
    return _conda("prometheus", ("prometheus ==2.34.0",)) / "bin/prometheus"


def nodejs() -> Path:
    """The JavaScript engine that a schema's patterns are compared with."""
    return _conda("node", ("nodejs ==22.22.3",)) / "bin/node"


def registry() -> Path:
    """The OCI registry that oci:// is tested against."""
    packages = ("docker-registry",)
    folder = cache.built("registry", [Path("/etc/os-release"), *packages], lambda folder: _unpack(folder, packages))
    return folder / "root/usr/bin/docker-registry"


def oras() -> Path:
    return _conda("oras", ("oras ==1.2.3",)) / "bin/oras"


def traefik() -> Path:
    """The ingress proxy that the examples of an Ingress and an HTTPRoute are tested behind."""
    return _conda("traefik", ("traefik ==3.7.1",)) / "bin/traefik"


def lua() -> Path:
    """The version of Lua in which Argo CD runs a health check."""
    return _conda("lua", ("lua ==5.1.5",)) / "bin/lua"


def system() -> Path:
    """The root under which the distribution's packages are unpacked."""
    return cache.built("system", [Path("/etc/os-release"), *_SYSTEM], _unpack) / "root"


def system_environment() -> dict[str, str]:
    """The environment in which the unpacked programs find each other and their libraries."""
    root = system()
    folders = [root / "usr/bin", root / "usr/sbin", root / "bin", root / "sbin", os.environ["PATH"], "/usr/sbin:/sbin"]
    return {
        **os.environ,
        "PATH": ":".join(map(str, folders)),
        "LD_LIBRARY_PATH": f"{root}/usr/lib/x86_64-linux-gnu:{root}/lib/x86_64-linux-gnu",
    }


def _conda(name: str, specs: tuple[str, ...]) -> Path:
    return cache.built(name, specs, lambda prefix: conda.install(prefix, specs))


def _unpack(folder: Path, packages: tuple[str, ...] = _SYSTEM) -> None:
    lists, archives = folder / "lists", folder / "archives"
    for each in (lists, archives):
        (each / "partial").mkdir(parents=True)
    apt = ("apt-get", "-qq", f"-oDir::State::lists={lists}", f"-oDir::Cache={folder}", "-oDebug::NoLocking=1")
    # One unreachable third-party source fails the update. If it was one that we need, the next step says so.
    with contextlib.suppress(SetupError):
        run(*apt, "update")
    run(*apt, "install", "--download-only", "--reinstall", "--no-install-recommends", *packages)
    for package in sorted(archives.glob("*.deb")):
        run("dpkg-deb", "--extract", package, folder / "root")
