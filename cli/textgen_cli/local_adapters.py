"""`spec.adapters` on this machine: what the operator and a pod's fetcher do for them, in one thread."""

import os
import secrets
import threading
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path

from textgen_cli import model_env
from textgen_cli.console import UserError
from textgen_crds.adapters import Adapter
from textgen_crds.spec import Spec
from textgen_runtime.config.adapters import adapter_key, adapter_request, pinned, refusal, support_of
from textgen_runtime.config.defaults import NO_DEFAULTS
from textgen_runtime.engines.lora import LORA
from textgen_runtime.protocol.adapters import AdapterSupport, PinnedAdapter, fallbacks
from textgen_runtime.protocol.pod import LiveConfig
from textgen_runtime.protocol.weights import Inspection, claim_of


def pin(spec: Spec, model: Inspection, adapter: Adapter, store: Path | None = None) -> PinnedAdapter:
    """Raises `UserError`. With a `store` it is also fetched, and one that is stored needs no network."""
    from textgen_runtime.weights import WeightsError, fetch, inspect

    if claim := claim_of(adapter.uri):
        raise _refused(
            adapter.name, f"only pods can read the claim {claim.name}: set its uri to file:///path of a copy"
        )
    request = adapter_request(spec, adapter, NO_DEFAULTS)
    request = request.model_copy(
        update={"endpoint": request.endpoint or model_env.endpoint_for(spec.model, adapter.uri)}
    )
    try:
        inspection = fetch(request, store).inspection if store else inspect(request)
    except WeightsError as error:
        raise _refused(adapter.name, str(error)) from None
    result = pinned(adapter, adapter_key(spec, adapter), request, inspection)
    if failure := refusal(spec, model, result, any_base=adapter.allow_other_base):
        raise _refused(adapter.name, failure.message)
    return result


def pin_all(spec: Spec, model: Inspection, store: Path | None = None) -> AdapterSupport | None:
    """Returns what the engine must support. Raises `UserError` for the first adapter that cannot be served."""
    return None if spec.adapters is None else support_of(pin(spec, model, each, store) for each in spec.adapters)


class LocalAdapters:
    """Delivers the adapters of a manifest that may be edited while it is served."""

    def __init__(self, spec: Spec, model: Inspection, weights: Path, store: Path, board: Path, held: ExitStack) -> None:
        """Raises `UserError`: at the start, someone is there to mend a mistake."""
        self._spec, self._model, self._weights, self._store, self._held = spec, model, weights, store, held
        self.board = board
        if variable := LORA[spec.engine.name].key_variable:  # The front is this process, and the engine its child.
            os.environ[variable] = secrets.token_hex()
        self._pins = [self._delivered(adapter) for adapter in spec.adapters or ()]
        self.support = support_of(self._pins)
        self._wanted = self._done = spec.adapters or []
        self._listed: list[PinnedAdapter] = []
        self._changed = threading.Event()
        threading.Thread(target=self._follow, daemon=True).start()

    def want(self, adapters: list[Adapter]) -> None:
        self._wanted = adapters
        self._changed.set()

    def added_to(self, live: LiveConfig, warm: Collection[str]) -> LiveConfig:
        """`warm` are the ids that the front has warmed."""
        pins = self._pins
        earlier = fallbacks(pins, self._listed, warm)
        self._listed = [*earlier, *pins]
        return live.model_copy(update={"adapters": pins, "fallback_adapters": earlier})

    def _follow(self) -> None:
        """Each edit of the manifest tries again those that were refused, and looks again at the folders."""
        while self._changed.wait():
            self._changed.clear()
            wanted, before, pins = self._wanted, {each.name: each for each in self._pins}, []
            for adapter in wanted:
                kept = before.get(adapter.name)
                is_current = kept and adapter in self._done and kept.key == adapter_key(self._spec, adapter)
                pins.append(
                    kept if is_current and not adapter.uri.startswith("file://") else self._tried(adapter, kept)
                )
            self._pins, self._done = list(filter(None, pins)), wanted

    def _tried(self, adapter: Adapter, kept: PinnedAdapter | None) -> PinnedAdapter | None:
        from textgen_runtime.server import log

        try:
            if (new := self._delivered(adapter)).lora.rank > (largest := self.support.rank):
                cause = f"its rank is {new.lora.rank}, and the engine takes up to {largest}: restart textgen serve"
                raise _refused(adapter.name, cause)
        except UserError as error:
            log.say(f"{error}{'. Its earlier weights go on answering.' if kept else ''}")
            return kept
        return new

    def _delivered(self, adapter: Adapter) -> PinnedAdapter:
        from textgen_runtime.weights import hold
        from textgen_runtime.weights.adapter_fetcher import deliver, post

        result = pin(self._spec, self._model, adapter, self._store)
        delivery = deliver(result, self._store, self._weights)
        if not delivery.folder:
            raise _refused(adapter.name, delivery.failure.message if delivery.failure else "")
        self._held.enter_context(hold(Path(delivery.folder)))
        post(self.board, result.id, delivery)
        return result


def _refused(name: str, cause: str) -> UserError:
    return UserError(f"spec.adapters[{name}]: {cause}")
