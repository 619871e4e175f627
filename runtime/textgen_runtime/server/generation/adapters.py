"""Which weights answer under each adapter's name, and which are still in use."""

from dataclasses import dataclass

from textgen_runtime.http.errors import ApiError, not_ready
from textgen_runtime.protocol.adapters import PinnedAdapter
from textgen_runtime.protocol.pod import LiveConfig
from textgen_runtime.protocol.weights import Failure
from textgen_runtime.server.engine.adapters import AdaptedEngine
from textgen_runtime.server.engine.client import Engine


@dataclass(slots=True)
class Weights:
    """How one pinned adapter stands in the engine."""

    id: str
    warm: bool = False
    requests: int = 0
    """Those under way. It stays in the engine until they have ended."""
    failure: Failure | None = None

    def take(self, engine: Engine) -> Engine:
        """Returns the engine under these weights, for a request that ends with `release`."""
        self.requests += 1
        return AdaptedEngine(engine, self.id)

    def release(self) -> None:
        self.requests -= 1


class Adapters:
    """The adapters of one live config, by name."""

    def __init__(self, live: LiveConfig, weights: dict[str, Weights]) -> None:
        """`weights` are by id. All live configs share them, and the keeper fills them in."""
        self.live = live
        self.weights = weights
        self.pins = {pin.name: pin for pin in live.adapters}
        self.fallbacks = {pin.name: pin for pin in live.fallback_adapters if pin.name in self.pins}
        self.of_preset = {preset.name: preset.adapter for preset in live.generation.presets if preset.adapter}
        # The newer weights come first.
        self._ids = {
            name: [each.id for each in (pin, self.fallbacks.get(name)) if each] for name, pin in self.pins.items()
        }

    @property
    def answering(self) -> list[str]:
        return [name for name in self.pins if self._warm(name)]

    def is_warm(self, pin: PinnedAdapter | None) -> bool:
        return pin is not None and pin.id in self.weights and self.weights[pin.id].warm

    def chosen(self, named: str | None, preset: str | None) -> str | None:
        """Returns the adapter that the model's name or else the preset asks for. Raises ApiError unless it is warm."""
        own = self.of_preset.get(preset) if preset else None
        if named and own and named != own:
            cause = f"the preset {preset} is for the adapter {own}, and the model is the adapter {named}"
            raise ApiError("invalid_request", f"{cause}: ask for {own}@{preset}, or choose another preset", "preset")
        if name := named or own:
            self.required(name)
        return name

    def _warm(self, name: str) -> Weights | None:
        known = (self.weights.get(id) for id in self._ids.get(name, ()))
        return next((each for each in known if each and each.warm), None)

    def required(self, name: str) -> Weights:
        if weights := self._warm(name):
            return weights
        known = self.weights.get(self._ids[name][0]) if name in self._ids else None
        if name in self._ids and not (known and known.failure):
            raise not_ready(f"the adapter {name} is being loaded", "model")
        # Only the reason, since the message names its source.
        reason = f" ({known.failure.reason})" if known and known.failure else ""
        cause = f"the adapter {name} could not be loaded{reason}: the service's status.adapters says why"
        raise ApiError("not_ready", cause, "model", {"retry-after": "30"})
