"""What a router answers by itself while no pod is ready, since none of it is a reason to wake one."""

from urllib.parse import unquote

from textgen_runtime.http.errors import ApiError
from textgen_runtime.protocol.router import RouterConfig
from textgen_runtime.router.visit import Visit
from textgen_runtime.server.api import require_route
from textgen_runtime.server.generation.presets import parts_of, unknown_preset
from textgen_runtime.server.routes.models import ModelCard, ModelList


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
            require_model(name, config)
            visit.reply(ModelCard(name, context_length))
        case _:
            raise not_ready(config.unavailable or "no pod is ready, and this route wakes none")


def require_model(model: str | None, config: RouterConfig) -> None:
    """Raises the error that a pod would."""
    _, preset = parts_of(model or config.served_name, config.served_name, config.adapters)
    if preset is not None and preset not in config.presets:
        raise unknown_preset(preset, config.presets)


def not_ready(cause: str) -> ApiError:
    return ApiError("not_ready", f"the model is not ready: {cause}", headers={"retry-after": "5"})


def _models(config: RouterConfig) -> list[str]:
    return [config.served_name, *(f"{config.served_name}@{preset}" for preset in config.presets), *config.adapters]
