"""Which stored models a namespace uses, and when its shared store is next swept of the others."""

import json
import re
from collections.abc import Iterable

from textgen_operator.kube import names
from textgen_operator.kube.objects import Manifest
from textgen_operator.observe.children import Job
from textgen_operator.observe.observed import Observed
from textgen_runtime.protocol.weights import STORE_FOLDER

_PERIOD_SECONDS = 3600


def models_in_use(workloads: Iterable[Manifest]) -> frozenset[str]:
    """Returns every folder of a store that these pods and Deployments name, in whichever release's way they do."""
    return frozenset(name for each in workloads for name in re.findall(f"/({STORE_FOLDER})", json.dumps(each["spec"])))


def sweeps(observed: Observed) -> list[Job]:
    prefix = f"{observed.resource.metadata.name}-{names.SWEEP}-"
    return [job for job in observed.jobs if job.name.startswith(prefix)]


def seconds_to_sweep(observed: Observed) -> float | None:
    """Returns 0 if a sweep is due, and `None` if the spec asks for none."""
    controls = observed.resource.controls
    if not (controls and controls.storage.keep_unused_days):
        return None
    ages = [observed.seconds_since(job.created) for job in sweeps(observed)]
    return max(0, _PERIOD_SECONDS - min(ages, default=_PERIOD_SECONDS))
