"""The service for `--engine-url` with no manifest: the engine is asked what it is, and what it serves."""

import re
from pathlib import PurePosixPath

import httpx2
import msgspec

from textgen_cli import manifest
from textgen_cli.console import UserError, say
from textgen_cli.endpoint import checked_url, unreachable
from textgen_crds.service import TextGenService
from textgen_runtime.engines.accelerators import BUILDS


class _Card(msgspec.Struct):
    id: str
    owned_by: str = ""
    root: str | None = None
    """What vLLM loaded, whatever it serves it as."""


class _Cards(msgspec.Struct):
    data: list[_Card]


def service_at(url: str, model: str | None, engine: str | None, accelerator: str | None) -> TextGenService:
    """The engine is not asked where `model` and `engine` are both given, so it may then be still starting."""
    # The engine may be on another machine, and a CPU is given the most time before it counts as hung.
    accelerator = "cpu" if accelerator is None else accelerator
    if model is not None and engine is not None:
        return manifest.for_model(model, engine, accelerator)
    card = _first_card(checked_url(url, "--engine-url").rstrip("/"))
    known = list(dict.fromkeys(name for name, _, _ in BUILDS))
    if engine is None and card.owned_by not in known:
        raise UserError(f"the engine at {url} calls itself {card.owned_by!r}, and textgen fronts {', '.join(known)}")
    if model is not None:
        _require_same_model(model, card)
        return manifest.for_model(model, card.owned_by, accelerator)
    return manifest.for_served_name(card.id, card.owned_by if engine is None else engine, accelerator)


def _require_same_model(model: str, card: _Card) -> None:
    """An engine may know its model by a folder or a nickname. Only a hub's name can show that it has another."""
    loaded = card.root or card.id
    if PurePosixPath(model).name.lower() in f"{loaded} {card.id}".lower():
        return
    if re.fullmatch(r"\w[^/]*/[^/]+", loaded):
        raise UserError(f"the engine serves {loaded}, not {model}: leave out {model}, or give another --engine-url")
    say(f"The engine calls its model {loaded}. It is taken to be {model}.")


def _first_card(url: str) -> _Card:
    try:
        reply = httpx2.get(f"{url}/v1/models", timeout=30, trust_env=False)  # The front uses no proxy either.
    except httpx2.HTTPError as error:
        raise UserError(f"{unreachable(url, error)}; to wait for an engine, also give its model and --engine") from None
    if reply.status_code in (401, 403):
        raise UserError(f"the engine at {url} wants a key: start it without one, and give textgen TEXTGEN_API_KEYS")
    try:
        return msgspec.json.decode(reply.content, type=_Cards).data[0]
    except (msgspec.DecodeError, IndexError):
        cause = f"{url}/v1/models lists no model (HTTP {reply.status_code})"
        raise UserError(f"{cause}: --engine-url is the address of an engine that has started, without /v1") from None
