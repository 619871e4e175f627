"""`textgen plan`: what the operator would find out before it downloads anything."""

import json
from collections.abc import Sequence

from textgen_cli import manifest, model_files
from textgen_cli.local_adapters import pin_all
from textgen_crds.engine import Degrees
from textgen_crds.gateway import ModelState, TextGenGateway
from textgen_crds.manifest import Contents
from textgen_crds.quantity import format_bytes
from textgen_crds.service import TextGenService
from textgen_runtime.config.defaults import NO_DEFAULTS
from textgen_runtime.config.fit.check import Fit, Verdict, check_fit
from textgen_runtime.config.resolve import Resolved, resolve
from textgen_runtime.config.waking import wake_cost
from textgen_runtime.protocol.weights import Inspection

_FORMAT_VERSION = 1
_HEADINGS = {
    Verdict.FITS: "Fits",
    Verdict.UNKNOWN: "Not checked",
    Verdict.WARNING: "Warning",
    Verdict.REFUSED: "Does not fit",
}


def plan(contents: Contents, as_json: bool) -> int:
    """Prints a plan for each service and each gateway, and gives the exit code."""
    services, gateways = contents
    resources: list[TextGenService | TextGenGateway] = [*services, *gateways]
    several = len(resources) > 1
    codes: list[int] = []
    for resource in resources:
        if several and not as_json:
            print("\n" * bool(codes) + f"# {resource.kind} {resource.metadata.name}")
        if isinstance(resource, TextGenService):
            codes.append(_plan_service(resource, as_json, resource.metadata.name if several else ""))
        else:
            codes.append(_plan_gateway(resource, services, as_json))
    return max(codes)


def _plan_gateway(gateway: TextGenGateway, services: Sequence[TextGenService], as_json: bool) -> int:
    from textgen_operator.render import table_of
    from textgen_operator.status.gateway import model_states

    models = model_states(table_of(gateway, services))
    if as_json:
        listed = [each.model_dump(exclude_none=True) for each in models]
        print(json.dumps({"version": _FORMAT_VERSION, "gateway": gateway.metadata.name, "models": listed}, indent=2))
    else:
        lines = [f"{each.state:<12}{each.message or f'{each.name}, by {each.service}'}" for each in models]
        print("\n".join(lines) or "Its selector matches no service of this file.")
    return int(any(each.state is not ModelState.SERVED for each in models))


def _plan_service(service: TextGenService, as_json: bool, subject: str) -> int:
    with manifest.explained(subject):
        resolve(service)  # A mistake in the spec should not wait for a hub.
        inspection = model_files.inspect(service)
        resolved = resolve(service, inspection, support=pin_all(service.spec, inspection))
    fit = check_fit(resolved, inspection)
    print((_for_scripts if as_json else _for_people)(resolved, inspection, fit))
    return int(fit.verdict is Verdict.REFUSED)


def _for_people(resolved: Resolved, inspection: Inspection, fit: Fit) -> str:
    spec, use = resolved.service.spec, fit.budget.use
    settings, support = resolved.engine.settings, resolved.adapters
    generates = settings.task == "generate"
    method = inspection.quantization.method if inspection.quantization else None
    request = f"{format_bytes(use.request_bytes)} for one request of {use.context or 0:,} tokens"
    nodes = f"{spec.accelerator.nodes} nodes of " if spec.accelerator.nodes > 1 else ""
    rows = {
        "Model": f"{spec.model.uri} at {inspection.revision}",
        "Checkpoint": ", ".join(filter(None, [inspection.architecture, inspection.dtype, method])),
        "Download": format_bytes(inspection.total_bytes),
        "Engine": f"{spec.engine.name} on {nodes}{spec.accelerator.count} x {spec.accelerator.type}",
        "Parallelism": _parallelism(spec.degrees),
        "Task": settings.task + (", with images" if settings.images else ""),
        "Tool calls": _parser(settings.parsers.tool, "textgen describes and reads them") if generates else "",
        "Reasoning": _parser(settings.parsers.reasoning, "all text is content") if generates else "",
        "Context": _context(resolved, fit),
        "Weights": f"{format_bytes(use.weights)} on each device",
        "Adapters": f"up to rank {support.rank}, about {format_bytes(use.adapters)} on each device" if support else "",
        "KV cache": f"{request}, on each device" if use.request_bytes else "",
    }
    lines = [f"{name:<12}{value}" for name, value in rows.items() if value]
    lines += ["", "Images to mirror:", *(f"  {image}" for image in _images(resolved))]
    lines += ["", f"{_HEADINGS[fit.verdict]}: {fit.finding}."]
    if fit.remedies:
        lines += ["Any one of these would fit:", *(f"  - {remedy}" for remedy in fit.remedies)]
    if cost := wake_cost(spec, inspection):
        lines += [f"Warning: {cost}."]
    return "\n".join(lines)


def _parallelism(degrees: Degrees) -> str:
    sizes = {"tensor": degrees.tensor, "pipeline": degrees.pipeline, "data": degrees.data}
    return ", ".join([f"{name} {size}" for name, size in sizes.items() if size > 1] + ["expert"] * degrees.expert)


def _parser(name: str | None, otherwise: str) -> str:
    return f"the parser {name}" if name else f"no parser: {otherwise}"


def _context(resolved: Resolved, fit: Fit) -> str:
    wanted, given = fit.budget.use.context, _context_length(resolved, fit)
    if not given:
        return ""
    return f"{given:,} tokens" if given == wanted else f"about {given:,} of the model's {wanted:,} tokens"


def _context_length(resolved: Resolved, fit: Fit) -> int | None:
    return resolved.engine.settings.max_model_len or fit.budget.longest_context or None


def _arguments(resolved: Resolved) -> list[str]:
    """Returns the engine's flags, without those that say where it runs."""
    template = "chat-template.jinja" if resolved.chat_template else None
    argv = resolved.engine.command(python="python3", weights="MODEL", port=0, chat_template=template).argv
    first = next(index for index, argument in enumerate(argv) if argument.startswith("--"))
    return [
        each for each in argv[first:] if not each.startswith(("--host=", "--port=")) and not each.endswith("=MODEL")
    ]


def _for_scripts(resolved: Resolved, inspection: Inspection, fit: Fit) -> str:
    use, settings = fit.budget.use, resolved.engine.settings
    document = {
        "version": _FORMAT_VERSION,
        "service": resolved.service.metadata.name,
        "model": {"uri": resolved.request.uri, **inspection.model_dump(exclude={"version"}, exclude_none=True)},
        "engine": {
            "name": resolved.engine.launcher.name,
            "task": settings.task,
            "toolParser": settings.parsers.tool,
            "reasoningParser": settings.parsers.reasoning,
            "args": _arguments(resolved),
        },
        "images": _images(resolved),
        "wakeCost": wake_cost(resolved.service.spec, inspection),
        "fit": {
            "verdict": fit.verdict,
            "reason": fit.reason,
            "message": fit.message,
            "deviceBytes": fit.memory,
            "weightBytes": use.weights,
            "adapterBytes": use.adapters,
            "cacheBytesPerToken": use.cache.token_bytes if use.cache else None,
            "requestBytes": use.request_bytes or None,
            "contextLength": _context_length(resolved, fit),
            "cacheTokens": fit.budget.cache_tokens,
            "remedies": [{"use": remedy.instead, "set": remedy.settings} for remedy in fit.remedies],
        },
    }
    return json.dumps(document, indent=2, ensure_ascii=False)


def _images(resolved: Resolved) -> list[str]:
    spec = resolved.service.spec
    is_routed = spec.routing or spec.rollout.canary or (spec.autoscaling and spec.autoscaling.zero_after_seconds)
    for_routers = NO_DEFAULTS.runtime_image if is_routed else None
    return list(dict.fromkeys(filter(None, [resolved.engine_image, resolved.runtime_image, for_routers])))
