"""The part of the program that differs between a service's router and a gateway."""

from typing import Protocol

from textgen_runtime.http.errors import ApiError
from textgen_runtime.http.server import App
from textgen_runtime.protocol.router import RouterStatus
from textgen_runtime.router.metrics import Metrics


class Routing(App, Protocol):
    """It answers on the API port, as an App does."""

    metrics: Metrics

    @property
    def ready(self) -> bool:
        """Whether it knows enough to be sent requests."""

    @property
    def drain_seconds(self) -> int: ...

    def status(self) -> RouterStatus: ...

    async def run(self) -> None:
        """Keeps what it knows fresh, until it is cancelled."""

    async def until_demand(self) -> None:
        """Returns once a request is held."""

    def abort(self, error: ApiError) -> None:
        """Ends every request under way with this error."""
