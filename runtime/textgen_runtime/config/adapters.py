"""From spec.adapters to what is fetched, what is refused, and what the engine must support."""

import hashlib
from collections.abc import Iterable

from textgen_crds.adapters import Adapter
from textgen_crds.service import TextGenService
from textgen_crds.spec import Spec
from textgen_crds.uri import HUB_SCHEMES, hub_location
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.config.errors import SpecError
from textgen_runtime.engines.lora import LORA, RANKS
from textgen_runtime.models.lora import misfit, names_same_model
from textgen_runtime.protocol.adapters import AdapterSupport, PinnedAdapter
from textgen_runtime.protocol.weights import Failure, Inspection, ModelRequest, Reason, WeightsFormat, claim_of


def check_adapters(service: TextGenService) -> None:
    """Raises `SpecError` for what no adapter could be served under."""
    spec = service.spec
    if spec.adapters is None:
        return
    if spec.engine.parallelism.data > 1:
        remedy = "scale with replicas, or merge the adapter into the model"
        raise SpecError(f"spec.adapters: cannot be loaded with engine.parallelism.data above 1: {remedy}")
    variable = LORA[spec.engine.name].key_variable
    has_own_key = any(each.startswith("--admin-api") for each in spec.engine.extra_args)
    if variable and (has_own_key or any(each.name == variable for each in spec.engine.env)):
        remedy = f"remove {variable} from engine.env, and --admin-api-key from engine.extraArgs"
        raise SpecError(f"spec.adapters: textgen loads them with an admin key of its own: {remedy}")
    served_name = service.served_name
    if any(adapter.name == served_name for adapter in spec.adapters):
        raise SpecError(f"spec.adapters: {served_name} is the model's own name: rename it, or set model.servedName")


def adapter_request(spec: Spec, adapter: Adapter, defaults: Defaults) -> ModelRequest:
    endpoint = _endpoint(spec, adapter) or defaults.hub.mirror_for(adapter.uri)
    return ModelRequest(uri=adapter.uri, revision=adapter.revision, endpoint=endpoint, format=WeightsFormat.LORA)


def adapter_key(spec: Spec, adapter: Adapter, restart: str | None = None) -> str:
    """Returns a hash of what the user wrote. For a claim, which has no revisions, `restart` asks for newer files."""
    written = [adapter.uri, adapter.revision, _endpoint(spec, adapter), claim_of(adapter.uri) and restart]
    return hashlib.sha256(repr(written).encode()).hexdigest()[:16]


def pinned(adapter: Adapter, key: str, request: ModelRequest, inspection: Inspection) -> PinnedAdapter:
    assert inspection.lora
    return PinnedAdapter(name=adapter.name, key=key, request=request, commit=inspection.revision, lora=inspection.lora)


def refusal(spec: Spec, model: Inspection, pin: PinnedAdapter, *, any_base: bool) -> Failure | None:
    """Returns why this adapter cannot be served on this model and engine, as far as the inspections tell."""

    def refused(reason: Reason, message: str) -> Failure:
        return Failure.of(reason, f"{pin.request.uri}: {message}")

    lora, uri = pin.lora, spec.model.uri
    if cause := misfit(lora, model.dimensions):
        return refused(
            Reason.WRONG_BASE_MODEL, f"{cause}: serve it on {lora.base or 'the model that it was trained on'}"
        )
    is_named = uri.startswith(HUB_SCHEMES) and not any_base
    if lora.base and is_named and not names_same_model(lora.base, repository := hub_location(uri)[0]):
        remedy = "serve it on that model, or set its allowOtherBase: true if it suits this one"
        return refused(
            Reason.WRONG_BASE_MODEL, f"it was trained on {lora.base}, and the model is {repository}: {remedy}"
        )
    if lora.rank_stabilized and not LORA[spec.engine.name].scales_by_root:
        remedy = "multiply its lora_alpha by the root of r and unset use_rslora, or use engine.name vllm"
        return refused(
            Reason.UNSUPPORTED_ADAPTER, f"{spec.engine.name} ignores use_rslora, and would scale it wrongly: {remedy}"
        )
    return None


def support_for(ranks: Iterable[int], uris: Iterable[str]) -> AdapterSupport:
    largest = max(ranks, default=0)
    claims = sorted({claim.name for uri in uris if (claim := claim_of(uri))})
    return AdapterSupport(rank=next((rank for rank in RANKS if rank >= largest), RANKS[-1]), claims=tuple(claims))


def support_of(pins: Iterable[PinnedAdapter]) -> AdapterSupport:
    listed = list(pins)
    return support_for((each.lora.rank for each in listed), (each.request.uri for each in listed))


def _endpoint(spec: Spec, adapter: Adapter) -> str | None:
    return adapter.endpoint or (spec.model.endpoint if _server(adapter.uri) == _server(spec.model.uri) else None)


def _server(uri: str) -> str:
    """Returns the part of a URI that an endpoint stands in for."""
    scheme, _, rest = uri.partition("://")
    return f"oci://{rest.partition('/')[0]}" if scheme == "oci" else scheme
