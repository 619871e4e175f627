"""Which live config each variant of pod reads. A pod gets its own revision's settings, and the spec's controls."""

from textgen_operator.children.api_keys import with_keys
from textgen_operator.children.canary import is_canary
from textgen_operator.children.config_map import live_config
from textgen_operator.kube.objects import Kind
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.revisions import Revision, Settings
from textgen_operator.observe.shape import Variant, variant_of
from textgen_operator.plan.deployed import Deployed
from textgen_operator.plan.history import History
from textgen_runtime.protocol.pod import last_good_name


def live_files(
    observed: Observed, history: History, deployed: Deployed | None, canary: Deployed | None = None
) -> dict[str, str]:
    """Returns the ConfigMap's data. `history` has a candidate only if the serving side is to try it."""
    controls, serving = observed.controls, history.serving
    candidate = history.candidate if history.candidate and not history.candidate.record.failure else None
    readers = _readers(observed, serving, candidate, deployed) + ([canary.rollout.variant] if canary else [])
    keyed_files = {variant.live_file for variant in readers if variant.enforces(observed.controls.secret)}
    files: dict[str, str] = {}
    for variant in readers:
        if (name := variant.live_file) in files:
            continue
        closed = name not in keyed_files and _is_closing(observed, deployed, name)
        settings = _settled(observed, history, variant)
        if canary and variant == canary.rollout.variant:
            settings = canary.revision.content.settings
        elif candidate and candidate.label == variant.template and not is_canary(variant):
            if serving and serving.label == variant.template:
                files[last_good_name(name)] = live_config(settings, controls, closed=closed)
            settings = candidate.content.settings
        files[name] = live_config(settings, controls, closed=closed)
    return files


def _readers(
    observed: Observed, serving: Revision | None, candidate: Revision | None, deployed: Deployed | None
) -> list[Variant]:
    """Returns the variants that have pods or soon may: the kubelet's copy of a ConfigMap lags, so files come first.

    All templates of 0.1.0 read one file. It goes to the first of them in this order.
    """
    variants = [pod.variant for pod in observed.servers if serving and pod.template == serving.label]
    variants.append(deployed.rollout.variant if deployed else None)
    variants += [
        variant_of(with_keys(each.pods.template, observed.controls.secret)) for each in (serving, candidate) if each
    ]
    variants += [pod.variant for pod in observed.pods if not pod.ending]
    return list(filter(None, variants))


def _is_closing(observed: Observed, deployed: Deployed | None, file: str) -> bool:
    """A Deployment that cannot be written can neither take the keys nor note the closing, so the file remembers it."""
    if deployed and deployed.rollout.closed_at:
        return True
    return file in observed.closed_files or any(each.write.ref.kind is Kind.DEPLOYMENT for each in observed.refusals)


def _settled(observed: Observed, history: History, variant: Variant) -> Settings:
    """Returns the settings that this variant's pods have when none are on trial."""
    revision = history.with_template(variant.template)
    if revision and revision is history.serving and not is_canary(variant):
        return revision.content.settings
    kept = Settings.read(observed.live_files.get(variant.live_file))
    return kept or (revision.content.settings if revision else Settings())
