"""The objects that the operator would make for a resource, with no cluster at hand."""

from textgen_crds.service import TextGenService
from textgen_operator.children.config_map import config_map
from textgen_operator.children.deployment import deployment
from textgen_operator.children.inspect_job import inspect_job
from textgen_operator.children.pod import pod_template
from textgen_operator.children.service import service as service_object
from textgen_operator.objects import Manifest
from textgen_runtime.config.defaults import NO_DEFAULTS, Defaults
from textgen_runtime.config.resolve import resolve_for_pods
from textgen_runtime.config.weights import Inspection


def render(
    service: TextGenService, inspection: Inspection | None = None, defaults: Defaults = NO_DEFAULTS
) -> list[Manifest]:
    """Without an inspection the revision is as the spec spells it, and sizes and parsers are those of no model."""
    resolved = resolve_for_pods(service, inspection, defaults)
    revision = inspection.revision if inspection else service.spec.model.revision or "main"
    return [
        inspect_job(resolved),
        config_map(resolved),
        service_object(service),
        deployment(service, pod_template(resolved, revision)),
    ]
