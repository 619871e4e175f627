"""Which live config each variant of pod reads. A pod gets its own revision's settings, and the spec's limits."""

from textgen_operator.children.api_keys import with_keys
from textgen_operator.children.config_map import live_config
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.revisions import Settings
from textgen_operator.observe.shape import Variant, variant_of
from textgen_operator.plan.deployed import Deployed
from textgen_operator.plan.history import History
from textgen_runtime.protocol.pod import last_good_name


def live_files(observed: Observed, history: History, deployed: Deployed | None) -> dict[str, str]:
    """Returns the ConfigMap's data. The candidate's file is there before its pods, since the kubelet's copy lags."""
    controls, serving = observed.controls, history.serving
    candidate = history.candidate if history.candidate and not history.candidate.record.failure else None
    closing = deployed is not None and deployed.rollout.closed_at is not None
    variants = {variant_of(with_keys(each.pods.template, controls.secret)) for each in (serving, candidate) if each}
    variants |= {deployed.rollout.variant} if deployed else set()
    variants |= {pod.variant for pod in observed.pods if pod.variant and not pod.eviction}
    # The templates of 0.1.0 all read one file, which goes to the serving revision and is never closed on keyed pods.
    keyed_files = {variant.live_file for variant in variants if variant.enforces(controls.secret)}
    first = [variant for variant in variants if serving and variant.template == serving.label]

    files: dict[str, str] = {}
    for variant in (*first, *sorted(variants, key=str)):
        if (name := variant.live_file) in files:
            continue
        closed = closing and name not in keyed_files
        settings = _settled(observed, history, variant)
        if candidate and candidate.label == variant.template:
            if variant in first:
                files[last_good_name(name)] = live_config(settings, controls.limits, closed=closed)
            settings = candidate.content.settings
        files[name] = live_config(settings, controls.limits, closed=closed)
    return files


def _settled(observed: Observed, history: History, variant: Variant) -> Settings:
    """Returns the settings that this variant's pods have when none are on trial."""
    revision = history.with_template(variant.template)
    if revision and revision is history.serving:
        return revision.content.settings
    kept = Settings.read(observed.live_files.get(variant.live_file))
    return kept or (revision.content.settings if revision else Settings())
