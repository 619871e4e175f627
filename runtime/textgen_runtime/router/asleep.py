"""What a router answers by itself while no pod is ready, since none of it is a reason to wake one."""

from urllib.parse import unquote

from textgen_runtime.http.errors import ApiError, not_ready
from textgen_runtime.protocol.router import RouterConfig
from textgen_runtime.router.question import model_named
from textgen_runtime.router.visit import Visit
from textgen_runtime.server.api import require_route, require_task
from textgen_runtime.server.generation.presets import parts_of, unknown_preset
from textgen_runtime.server.routes import DESCRIBED, openapi
from textgen_runtime.server.routes.models import ModelCard, ModelList
from textgen_runtime.server.routes.sglang import ModelInfo


def needs_a_pod(visit: Visit) -> bool:
    """Every route that asks the model anything takes POST."""
    return visit.route is not None and visit.route.method == visit.exchange.method == "POST"


def answer(visit: Visit, config: RouterConfig, context_length: int | None) -> None:
    match require_route(visit.exchange, visit.route).path:
        case "/health" if config.sleeps and not config.unavailable:
            visit.reply({})
        case "/v1/models":
            visit.reply(ModelList([ModelCard(name, context_length) for name in _models(config)]))
        case "/v1/models/{model}":
            name = unquote(visit.exchange.path.removeprefix("/v1/models/")) or config.served_name
            _require_model(name, config)
            visit.reply(ModelCard(name, context_length))
        case "/model_info" | "/get_model_info":  # which SGLang's client asks before anything else
            visit.reply(ModelInfo(config.model_id, config.model_id))
        case "/openapi.json":
            visit.reply(openapi.document(DESCRIBED))
        case _:
            raise no_pod(config.unavailable or "no pod is ready")


def require_answerable(visit: Visit, config: RouterConfig) -> None:
    """Raises the error that a pod would, where it is plain that waking one would be in vain."""
    require_task(require_route(visit.exchange, visit.route), config.task)
    _require_model(model_named(visit.exchange.body), config)


def _require_model(model: str | None, config: RouterConfig) -> None:
    _, preset = parts_of(model or config.served_name, config.served_name, config.adapters)
    if preset is not None and preset not in config.presets:
        raise unknown_preset(preset, config.presets)


def no_pod(cause: str) -> ApiError:
    return not_ready(f"the model is not ready: {cause}")


def _models(config: RouterConfig) -> list[str]:
    return [config.served_name, *(f"{config.served_name}@{preset}" for preset in config.presets), *config.adapters]
