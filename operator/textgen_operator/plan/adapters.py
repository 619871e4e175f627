"""From spec.adapters to the pinned ones that a revision gets, and what its pods must support.

Each adapter is inspected by a Job of its own, so none that fails holds up another, or the model.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from textgen_crds.adapters import Adapter
from textgen_crds.manifest import ManifestError
from textgen_crds.spec import Spec
from textgen_crds.status import Phase
from textgen_operator.children.adapters import of_adapter
from textgen_operator.children.blueprint import Blueprint, blueprint
from textgen_operator.children.job import Step, inspect_step
from textgen_operator.findings import Diagnosis, Finding, Severity
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.revisions import PinnedModel, Revision
from textgen_operator.plan import jobs
from textgen_operator.plan.claims import CLAIM_POLL_SECONDS, unusable_claim
from textgen_operator.plan.history import History
from textgen_operator.plan.jobs import Work
from textgen_runtime.config.adapters import adapter_key, adapter_request, pinned, refusal, support_of
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.config.errors import SpecError
from textgen_runtime.protocol.adapters import AdapterSupport, PinnedAdapter
from textgen_runtime.protocol.weights import claim_of

_JOBS_AT_ONCE = 8
# For so long a revision waits for an inspection, so that several new adapters make one revision and one restart.
_PATIENCE_SECONDS = 60


@dataclass(slots=True, kw_only=True)
class Inspected:
    """Where the inspection of each adapter stands. Each name is in `pins` or in `findings`."""

    pins: dict[str, PinnedAdapter] = field(default_factory=dict)
    findings: dict[str, Finding] = field(default_factory=dict)
    works: list[Work] = field(default_factory=list)
    awaited: Finding | None = None
    """Says which inspection the next revision waits for."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Accepted:
    """The adapters that one model can be served with."""

    pins: Sequence[PinnedAdapter]
    refusals: Mapping[str, Finding]
    needed: AdapterSupport | None
    """What running pods must have, or be replaced. An adapter that is refused replaces none."""
    wanted: AdapterSupport | None
    """What a new template gets."""


def inspect_adapters(observed: Observed, diagnosis: Diagnosis, history: History, defaults: Defaults) -> Inspected:
    service, found = observed.resource.service, Inspected()
    if isinstance(service, ManifestError) or not service.spec.adapters:
        return found
    try:
        design = blueprint(service, None, defaults, observed.shared_claims)
    except SpecError:
        return found
    restart = service.metadata.annotations.get(names.RESTART, history.restart)
    known = {pin.key: pin for revision in history.revisions for pin in revision.content.settings.adapters}
    unknown = []
    for adapter in service.spec.adapters:
        key = adapter_key(service.spec, adapter, restart)
        if missing := _without_claim(observed, adapter.uri, service.spec.accelerator.nodes):
            found.findings[adapter.name] = missing
            found.works.append(Work(again_in=CLAIM_POLL_SECONDS))
        elif key in known:
            request = adapter_request(service.spec, adapter, defaults)
            found.pins[adapter.name] = known[key].model_copy(update={"name": adapter.name, "request": request})
        else:
            unknown.append((adapter, key))
    _run_jobs(observed, diagnosis, design, unknown, found)
    return found


def _run_jobs(
    observed: Observed, diagnosis: Diagnosis, design: Blueprint, unknown: list[tuple[Adapter, str]], found: Inspected
) -> None:
    steps = {adapter.name: _step(design, adapter, key) for adapter, key in unknown}
    may_create = all(each.write.ref.kind is not Kind.JOB for each in observed.refusals)
    running = 0
    # Those that have a Job come first, since they count against the others.
    for adapter, key in sorted(unknown, key=lambda each: not jobs.attempts_of(observed, steps[each[0].name])):
        working = Finding(Phase.PENDING, "Inspecting", f"inspecting the adapter {adapter.name} at {adapter.uri}")
        work = jobs.run(observed, diagnosis, steps[adapter.name], working)
        if work.inspection and work.inspection.lora:
            request = adapter_request(design.resolved.service.spec, adapter, design.resolved.defaults)
            found.pins[adapter.name] = pinned(adapter, key, request, work.inspection)
            found.works.append(work)
            continue
        finding = found.findings[adapter.name] = work.finding or working
        left = _PATIENCE_SECONDS - (observed.seconds_since(work.since) if work.since else 0)
        if not finding.severity and left > 0 and may_create:
            running, found.awaited = running + 1, found.awaited or working
            found.works.append(Work(again_in=left))
        if work.keep or running <= _JOBS_AT_ONCE:
            found.works.append(work)


def _step(design: Blueprint, adapter: Adapter, key: str) -> Step:
    """The key is in the Job's name, or one that is kept would answer for files that have since been replaced."""
    step = inspect_step(of_adapter(design, adapter))
    step.template["metadata"].setdefault("annotations", {})[names.ADAPTER] = f"{adapter.name} {key}"
    return step


def accept(observed: Observed, history: History, inspected: Inspected, spec: Spec, model: PinnedModel) -> Accepted:
    """An adapter that is refused, or not yet inspected, keeps the weights that it had on this model."""
    in_use = (each for each in (history.serving, history.candidate) if each and not each.record.failure)
    before = {
        pin.name: pin
        for each in in_use
        if each.content.model.key == model.key
        for pin in each.content.settings.adapters
    }
    pins, refusals = [], {}
    for adapter in spec.adapters or ():
        pin, earlier = inspected.pins.get(adapter.name), before.get(adapter.name)
        if pin and (refused := refusal(spec, model.inspection, pin, any_base=adapter.allow_other_base)):
            refusals[adapter.name] = Finding(Phase.PENDING, refused.reason, refused.message, Severity.FAILED)
        elif pin:
            pins.append(pin)
            continue
        if earlier and not (pin and pin.key == earlier.key) and _still_serves(observed, spec, model, earlier):
            pins.append(earlier)
    support = support_of(pins)
    return Accepted(
        pins=pins,
        refusals=refusals,
        needed=support if pins or spec.adapters == [] else None,
        wanted=None if spec.adapters is None else support,
    )


def with_support(
    observed: Observed, adapters: Accepted, serving: Revision | None, candidate: Revision | None
) -> tuple[Revision | None, Revision | None]:
    """Returns the two revisions, less any whose pods do not suit these adapters.

    Pods that serve may support more than is needed. Pods that do not serve yet must support just what is
    wanted, since more may be what keeps them from starting.
    """
    fitting = serving if serving and _suffices(observed, serving.pods.adapters, adapters.needed) else None
    if not candidate or (serving and candidate.label == serving.label):
        return fitting, candidate if fitting else None
    support = candidate.pods.adapters
    is_for_support = fitting and fitting.pods.restart == candidate.pods.restart and fitting.pods.adapters != support
    return fitting, candidate if support == adapters.wanted and not is_for_support else None


def _suffices(observed: Observed, support: AdapterSupport | None, needed: AdapterSupport | None) -> bool:
    if support is None:
        return needed is None
    # No new pod would start with a claim that is gone, whether or not an adapter is still on it.
    return (needed is None or support.holds(needed)) and not any(
        unusable_claim(observed, name) for name in support.claims
    )


def _still_serves(observed: Observed, spec: Spec, model: PinnedModel, pin: PinnedAdapter) -> bool:
    is_refused = refusal(spec, model.inspection, pin, any_base=True)
    return not (is_refused or _without_claim(observed, pin.request.uri, spec.accelerator.nodes))


def _without_claim(observed: Observed, uri: str, nodes: int) -> Finding | None:
    if not (claim := claim_of(uri)):
        return None
    if (unusable := unusable_claim(observed, claim.name)) or nodes == 1 or observed.claims[claim.name].shared:
        return unusable
    cause = f"accelerator.nodes is {nodes}, but only one node at a time can mount the claim {claim.name}"
    return Finding(
        Phase.PENDING, "ClaimNotShared", f"{cause}: use a ReadWriteMany or ReadOnlyMany one", Severity.FAILED
    )
