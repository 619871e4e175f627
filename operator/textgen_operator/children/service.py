"""The Service. It exposes the API and not the admin port."""

from textgen_crds.service import Metadata
from textgen_crds.spec import ServiceSpec
from textgen_operator.children.common import child
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest
from textgen_runtime.protocol.pod import API_PORT


def service(owner: Metadata, settings: ServiceSpec) -> Manifest:
    spec: Manifest = {
        "type": settings.type,
        "selector": names.selector_labels(owner.name, names.SERVER),
        "ports": [{"name": "http", "port": settings.port, "targetPort": API_PORT, "protocol": "TCP"}],
    }
    # Not every cloud's load balancer can have two families, and a second address is a second way in.
    if policy := settings.ip_family_policy or (None if settings.is_exposed else "PreferDualStack"):
        spec["ipFamilyPolicy"] = policy
    return child(owner, Kind.SERVICE, annotations=settings.annotations) | {"spec": spec}


def url(owner: Metadata, settings: ServiceSpec) -> str:
    port = "" if settings.port == 80 else f":{settings.port}"
    return f"http://{owner.name}.{owner.namespace}.svc{port}/v1"
