"""The ConfigMap of settings that reach running pods."""

from collections.abc import Mapping

from textgen_operator.children.common import child
from textgen_operator.objects import Kind, Manifest
from textgen_runtime.config.resolve import Resolved

LIVE_FILE = "live.json"


def config_map(resolved: Resolved, annotations: Mapping[str, str] | None = None) -> Manifest:
    data = {LIVE_FILE: resolved.live.dump()}
    return child(resolved.service, Kind.CONFIG_MAP, annotations=annotations) | {"data": data}
