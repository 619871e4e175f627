"""The ConfigMap of settings that reach running pods. Each variant of pod reads a key of its own."""

from collections.abc import Mapping

from textgen_crds.service import Metadata
from textgen_operator.children.common import child, without_empty
from textgen_operator.kube.objects import Kind, Manifest
from textgen_operator.observe.observed import Controls
from textgen_operator.observe.revisions import Settings
from textgen_runtime.protocol.pod import IDENTITY_FILE, LiveConfig, service_identity


def live_config(settings: Settings, controls: Controls, *, closed: bool = False) -> str:
    config = LiveConfig(generation=settings.generation, guided=settings.guided, limits=controls.limits)
    # These are left out while empty, since a runtime of 0.1.0 refuses a field that it does not know.
    newer = {"adapters": settings.adapters, "cors_origins": controls.service.cors_origins, "closed": closed}
    return config.model_copy(update={field: value for field, value in newer.items() if value}).dump()


def config_map(owner: Metadata, files: Mapping[str, str], annotations: Mapping[str, str] | None = None) -> Manifest:
    identity = {IDENTITY_FILE: service_identity(owner.namespace, owner.name)} if owner.namespace else {}
    return without_empty(child(owner, Kind.CONFIG_MAP, annotations=annotations) | {"data": {**files, **identity}})
