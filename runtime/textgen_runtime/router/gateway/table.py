"""The services of a gateway, and which of them a request asks for."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from textgen_runtime.http.errors import quoted
from textgen_runtime.http.exchange import Exchange
from textgen_runtime.protocol.gateway import Backend, GatewayConfig
from textgen_runtime.router.question import model_named

_ONE_SERVICE = re.compile(r"/services/([^/]+)(/.*)")
_ONE_MODEL = "/v1/models/"


class Wanted(NamedTuple):
    """What a request names. It reads the same to the caller whether or not there is such a thing."""

    description: str
    backend: Backend | None


class Table:
    def __init__(self, config: GatewayConfig) -> None:
        self.backends = config.services
        self._by_name = {each.name: each for each in self.backends}
        self._by_model = {model: each for each in self.backends for model in each.models}
        self.needs_key = bool(self.backends) and all(each.keys for each in self.backends)

    def service(self, name: str) -> Wanted:
        return Wanted(f"service {quoted(name)}", self._by_name.get(name))

    def model(self, name: str) -> Wanted:
        return Wanted(f"model {quoted(name)}", self._by_model.get(without_preset(name)))


def without_preset(model: str) -> str:
    return model.partition("@")[0]


def split_path(path: str) -> tuple[str | None, str]:
    """Returns the service that a path such as /services/NAME/generate names, and the route's own path."""
    found = _ONE_SERVICE.fullmatch(path)
    return (found[1], found[2]) if found else (None, path)


def model_in(exchange: Exchange) -> str | None:
    """Raises the error that a service would for a body that cannot be read."""
    if exchange.path.startswith(_ONE_MODEL):
        return unquote(exchange.path.removeprefix(_ONE_MODEL))
    return model_named(exchange.body) if exchange.method == "POST" else None
