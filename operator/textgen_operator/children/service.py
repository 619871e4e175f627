"""The Service. It exposes the API and not the admin port."""

from textgen_crds.service import TextGenService
from textgen_operator import names
from textgen_operator.children.common import child
from textgen_operator.objects import Kind, Manifest
from textgen_runtime.protocol.pod import API_PORT


def service(owner: TextGenService) -> Manifest:
    settings = owner.spec.service
    spec = {
        "type": settings.type,
        "selector": names.selector_labels(owner.metadata.name, names.SERVER),
        "ports": [{"name": "http", "port": settings.port, "targetPort": API_PORT, "protocol": "TCP"}],
    }
    return child(owner, Kind.SERVICE, annotations=settings.annotations) | {"spec": spec}


def url(owner: TextGenService) -> str:
    port = "" if owner.spec.service.port == 80 else f":{owner.spec.service.port}"
    return f"http://{owner.metadata.name}.{owner.metadata.namespace}.svc{port}/v1"
