"""A real Traefik as the test cluster's ingress controller. It runs on the node, and listens on loopback there."""

import contextlib
import os
import socket
import subprocess
from collections.abc import Iterator

from testbed import programs
from testbed.kube import Json, Namespace, eventually

CLASS = "traefik"
_GROUP = "gateway.networking.k8s.io"
# What Traefik watches, with each kind's plural and the version that it asks for.
_GATEWAY_KINDS = {
    "GatewayClass": ("gatewayclasses", "v1"),
    "Gateway": ("gateways", "v1"),
    "HTTPRoute": ("httproutes", "v1"),
    "GRPCRoute": ("grpcroutes", "v1"),
    "TLSRoute": ("tlsroutes", "v1"),
    "BackendTLSPolicy": ("backendtlspolicies", "v1"),
    "ReferenceGrant": ("referencegrants", "v1beta1"),
}


def install_classes(space: Namespace) -> None:
    """No package holds the Gateway API's CRDs, so a cluster that lacks them gets ones with no schema."""
    present = space.kubectl("get", "crds", "--output=name")
    missing = [_crd(kind, *row) for kind, row in _GATEWAY_KINDS.items() if f"/{row[0]}.{_GROUP}" not in present]
    if missing:
        space.apply({"apiVersion": "v1", "kind": "List", "items": missing})
        # `kubectl wait` fails on a CRD that has no conditions yet, and discovery lags behind them.
        kinds = ",".join(each["metadata"]["name"] for each in missing)
        eventually(lambda: space.try_kubectl("get", kinds), lambda done: done.returncode == 0)
    for version, kind, spec in (
        ("networking.k8s.io/v1", "IngressClass", {"controller": "traefik.io/ingress-controller"}),
        (f"{_GROUP}/v1", "GatewayClass", {"controllerName": "traefik.io/gateway-controller"}),
    ):
        space.apply({"apiVersion": version, "kind": kind, "metadata": {"name": CLASS}, "spec": spec})


@contextlib.contextmanager
def traefik(space: Namespace, provider: str, port: int = 0) -> Iterator[int]:
    """Serves the namespace's routes through `kubernetesingress` or `kubernetesgateway`, and gives the port."""
    with socket.create_server(("127.0.0.1", port)) as free:
        port = free.getsockname()[1]
    command = [
        str(programs.traefik()),
        "--global.checknewversion=false",
        "--global.sendanonymoususage=false",
        f"--entrypoints.websecure.address=127.0.0.1:{port}",
        f"--providers.{provider}.namespaces={space.name}",
        "--providers.providersthrottleduration=100ms",
    ]
    with subprocess.Popen(command, env={**os.environ, "KUBECONFIG": str(space.target.kubeconfig)}) as process:
        try:
            yield port
        finally:
            process.kill()


def _crd(kind: str, plural: str, version: str) -> Json:
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"name": version, "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{_GROUP}", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": _GROUP,
            "scope": "Cluster" if kind == "GatewayClass" else "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [served],
        },
    }
