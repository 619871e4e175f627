"""The Service, which exposes the API and not the admin port, and the headless ones by which routers find pods."""

from textgen_crds.service import Metadata
from textgen_crds.spec import ServiceSpec
from textgen_operator.children.common import child
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest
from textgen_runtime.protocol.pod import API_PORT


def service(
    owner: Metadata, settings: ServiceSpec, live: Manifest | None = None, *, component: str = names.SERVER
) -> Manifest:
    """`component` is that of the pods which take its traffic."""
    spec = {
        "type": settings.type,
        "ipFamilyPolicy": settings.ip_family_policy or _default_families(settings, live),
        "selector": names.selector_labels(owner.label, component),
        "ports": [{"name": "http", "port": settings.port, "targetPort": API_PORT, "protocol": "TCP"}],
    }
    return child(owner, Kind.SERVICE, annotations=settings.annotations) | {"spec": spec}


def _default_families(settings: ServiceSpec, live: Manifest | None) -> str:
    """Not every cloud's load balancer can have two families, so an exposed Service has one, or keeps what it has."""
    if not settings.is_exposed:
        return "PreferDualStack"
    standing = live["spec"] if live and live["spec"].get("type") != "ClusterIP" else {}
    return str(standing.get("ipFamilyPolicy", "SingleStack"))


def pods_service(owner: Metadata, component: str) -> Manifest:
    """Returns a headless Service. It also lists pods that are not ready, so that no cache of DNS hides one that is."""
    spec = {
        "clusterIP": "None",
        "ipFamilyPolicy": "SingleStack",  # With two addresses, a pod would count twice.
        "publishNotReadyAddresses": True,
        "selector": names.selector_labels(owner.label, component),
        "ports": [{"name": "http", "port": API_PORT, "protocol": "TCP"}],
    }
    name = names.pods_service(owner.name, component).name
    return child(owner, Kind.SERVICE, name=name, component=component) | {"spec": spec}


def pods_host(owner: Metadata, component: str) -> str:
    name = names.pods_service(owner.name, component).name
    return f"{name}.{owner.namespace}.svc" if owner.namespace else name


def url(owner: Metadata, settings: ServiceSpec) -> str:
    port = "" if settings.port == 80 else f":{settings.port}"
    return f"http://{owner.name}.{owner.namespace}.svc{port}/v1"
