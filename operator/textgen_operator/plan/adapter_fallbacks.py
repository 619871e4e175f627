"""Keeps an adapter's earlier weights in the live config until every ready pod has warmed the new ones.

So new weights that cannot be fetched or loaded cost no request, even on a pod that starts meanwhile. The ConfigMap
itself is what remembers them.
"""

from collections.abc import Mapping

from pydantic import ValidationError

from textgen_operator.observe.observed import Observed
from textgen_operator.observe.pods import Pod
from textgen_operator.plan.history import History
from textgen_runtime.protocol.adapters import PinnedAdapter, fallbacks
from textgen_runtime.protocol.pod import LiveConfig, last_good_name


def with_fallbacks(observed: Observed, history: History, files: Mapping[str, str]) -> dict[str, str]:
    result, ready = dict(files), [pod for pod in (*observed.servers, *observed.canaries) if pod.ready]
    for name, text in files.items():
        if '"adapters"' not in text:
            continue
        live = LiveConfig.model_validate_json(text)
        pods = [pod for pod in ready if pod.variant and name in (own := pod.variant.live_file, last_good_name(own))]
        warm = set.intersection(*map(_warm_on, pods)) if pods else set()
        if earlier := fallbacks(live.adapters, _listed_before(observed, history, name), warm):
            result[name] = live.model_copy(update={"fallback_adapters": earlier}).dump()
    return result


def _warm_on(pod: Pod) -> set[str]:
    return {each.id for each in pod.runtime.adapter_reports if each.state == "Ready"} if pod.runtime else set()


def _listed_before(observed: Observed, history: History, name: str) -> list[PinnedAdapter]:
    """A file that is new goes on from those of the serving revision, unless it is for another model."""
    texts = [observed.live_files[name]] if name in observed.live_files else []
    serving, reader = history.serving, next((each for each in reversed(history.revisions) if each.label in name), None)
    if not texts and serving and reader and reader.content.model.key == serving.content.model.key:
        texts = [text for other, text in sorted(observed.live_files.items()) if other.startswith(serving.label)]
    try:
        configs = [LiveConfig.model_validate_json(text) for text in texts]
    except ValidationError:
        return []
    return [pin for live in configs for pin in (*live.fallback_adapters, *live.adapters)]
