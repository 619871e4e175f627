"""Which API keys are in force, so that a revocation can be confirmed."""

from textgen_crds.status import ApiKeys
from textgen_operator.kube.names import RUNTIME
from textgen_operator.observe.observed import Observed
from textgen_operator.status.formatting import timestamp


def api_keys(observed: Observed) -> ApiKeys | None:
    """Pods that are stopping count too, since they still have requests. One that has not answered may take any key."""
    names: set[str] = set()
    times = []
    for pod in observed.pods:
        if pod.variant and pod.variant.keys and pod.container(RUNTIME).running and not pod.ending:
            if not (pod.runtime and pod.runtime.key_names is not None and pod.runtime.keys_changed_at):
                return None
            names.update(pod.runtime.key_names)
            times.append(pod.runtime.keys_changed_at)
    if not times:
        return None
    return ApiKeys(names=sorted(names), loaded_at=timestamp(min(times)))
