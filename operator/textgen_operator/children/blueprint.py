"""All that the builders of pods are given."""

from collections.abc import Collection
from dataclasses import dataclass

from textgen_crds.service import TextGenService
from textgen_operator.children.guards import check_overlay
from textgen_operator.children.volumes import Store, Volume, source_claim, store_of
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.config.resolve import Resolved, resolve_for_pods
from textgen_runtime.protocol.adapters import AdapterSupport
from textgen_runtime.protocol.weights import Inspection


@dataclass(frozen=True, slots=True, kw_only=True)
class Blueprint:
    resolved: Resolved
    commit: str
    store: Store
    source: Volume | None
    shared_claims: Collection[str]
    has_old_runtime: bool
    """The runtime's image is that of release 0.1.0, which is told by the lack of a profile."""

    def is_shared(self, volume: Volume) -> bool:
        """Whether many nodes can mount its claim at once."""
        return self.store.shared if volume is self.store.volume else volume.claim in self.shared_claims


def blueprint(
    service: TextGenService,
    inspection: Inspection | None,
    defaults: Defaults,
    shared_claims: Collection[str] = (),
    support: AdapterSupport | None = None,
) -> Blueprint:
    """Raises `SpecError`. Without an inspection, the commit is as the spec spells it and the model has no size."""
    check_overlay(service.spec.pod_template, defaults.pod_template)
    resolved = resolve_for_pods(service, inspection, defaults, support)
    commit = inspection.revision if inspection else service.spec.model.revision or "main"
    return Blueprint(
        resolved=resolved,
        commit=commit,
        store=store_of(resolved, commit, inspection, shared_claims),
        source=source_claim(resolved),
        shared_claims=shared_claims,
        has_old_runtime=inspection is not None and inspection.profile is None,
    )
