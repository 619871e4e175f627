"""The Service. It exposes the API and not the admin port."""

from textgen_crds.service import Metadata
from textgen_crds.spec import ServiceSpec
from textgen_operator.children.common import child
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest
from textgen_runtime.protocol.pod import API_PORT


def service(owner: Metadata, settings: ServiceSpec, live: Manifest | None = None) -> Manifest:
    spec = {
        "type": settings.type,
        "ipFamilyPolicy": settings.ip_family_policy or _default_families(settings, live),
        "selector": names.selector_labels(owner.name, names.SERVER),
        "ports": [{"name": "http", "port": settings.port, "targetPort": API_PORT, "protocol": "TCP"}],
    }
    return child(owner, Kind.SERVICE, annotations=settings.annotations) | {"spec": spec}


def _default_families(settings: ServiceSpec, live: Manifest | None) -> str:
    """Not every cloud's load balancer can have two families, so an exposed Service has one, or keeps what it has."""
    if not settings.is_exposed:
        return "PreferDualStack"
    standing = live["spec"] if live and live["spec"].get("type") != "ClusterIP" else {}
    return str(standing.get("ipFamilyPolicy", "SingleStack"))


def url(owner: Metadata, settings: ServiceSpec) -> str:
    port = "" if settings.port == 80 else f":{settings.port}"
    return f"http://{owner.name}.{owner.namespace}.svc{port}/v1"
