"""GET /v1/models and /health."""

import time
from typing import Literal

from msgspec import Struct

from textgen_runtime.server.routes.route import Route, Visit

_STARTED = int(time.time())


class ModelCard(Struct):
    id: str
    max_model_len: int | None
    created: int = _STARTED
    object: Literal["model"] = "model"
    owned_by: str = "textgen"


class ModelList(Struct):
    data: list[ModelCard]
    object: Literal["list"] = "list"


async def list_models(visit: Visit) -> None:
    """A preset is listed as a model, so that a client with only a model picker can choose it."""
    adapters = visit.pipeline.adapters
    warm = adapters.answering
    presets = (name for name in visit.pipeline.presets.named if adapters.of_preset.get(name) in (None, *warm))
    names = [visit.served_name, *(f"{visit.served_name}@{preset}" for preset in presets), *warm]
    visit.reply(ModelList([ModelCard(name, visit.pipeline.model.context_length) for name in names]))


async def retrieve_model(visit: Visit) -> None:
    name = visit.path_parameter
    visit.pipeline.presets.layer(visit.pipeline.preset_for(name, None))
    visit.reply(ModelCard(name or visit.served_name, visit.pipeline.model.context_length))


async def health(visit: Visit) -> None:
    visit.reply({})


ROUTES = (
    Route("GET", "/v1/models", "The model, its presets and its warm adapters", list_models, None, ModelList),
    Route("GET", "/v1/models/{model}", "One entry of /v1/models", retrieve_model, None, ModelCard),
    Route("GET", "/health", "200 while the model is warm", health, None, dict[str, str], needs_key=False),
)
