"""The objects that the operator would make for a resource, with no cluster at hand."""

from textgen_crds.service import TextGenService
from textgen_operator.blueprint import blueprint
from textgen_operator.children.claim import claim
from textgen_operator.children.deployment import deployment
from textgen_operator.children.job import fetch_step, inspect_step
from textgen_operator.children.pod import pod_template
from textgen_operator.children.steady import steady_children
from textgen_operator.objects import Manifest
from textgen_runtime.config.defaults import NO_DEFAULTS, Defaults
from textgen_runtime.protocol.weights import Inspection


def render(
    service: TextGenService, inspection: Inspection | None = None, defaults: Defaults = NO_DEFAULTS
) -> list[Manifest]:
    """Without an inspection the revision is as the spec spells it, and sizes and parsers are those of no model."""
    design = blueprint(service, inspection, defaults)
    return [
        inspect_step(design).job(),
        *steady_children(design.resolved),
        *([claim(service, design.store.managed)] if design.store.managed else []),
        *([fetch_step(design).job()] if design.store.shared else []),
        deployment(service, pod_template(design)),
    ]
