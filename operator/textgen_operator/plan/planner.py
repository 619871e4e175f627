"""One plan: judge the candidate, find the spec's revision, choose what is deployed, and list the writes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from textgen_crds.manifest import ManifestError
from textgen_operator.findings import Diagnosis, Finding
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Ref
from textgen_operator.kube.writes import Verb, Write
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.revisions import Scale
from textgen_operator.plan.adapter_fallbacks import with_fallbacks
from textgen_operator.plan.adapters import inspect_adapters
from textgen_operator.plan.canary import Canary, covered, follow_canary, keeping_canary, noting, serving_side
from textgen_operator.plan.candidate import invalid_spec, propose
from textgen_operator.plan.claims import other_claims
from textgen_operator.plan.departures import departures
from textgen_operator.plan.deployed import Deployed
from textgen_operator.plan.exposure import guarded
from textgen_operator.plan.group_placement import seconds_to_wait
from textgen_operator.plan.history import History
from textgen_operator.plan.jobs import unspent
from textgen_operator.plan.objects import (
    CONFLICT_POLL_SECONDS,
    REFUSED_RETRY_SECONDS,
    applying,
    canary_children,
    desired_children,
    in_use,
    name_conflict,
    pruning,
    refused_write,
    relabelling,
)
from textgen_operator.plan.progress import seconds_until_endings_are_old
from textgen_operator.plan.pulling import is_pull, pulling
from textgen_operator.plan.recovery import recovered_history
from textgen_operator.plan.reload import refreshes
from textgen_operator.plan.replicas import labelling_leaders, with_group_networks
from textgen_operator.plan.rollout import choose
from textgen_operator.plan.routing import Routes, routing
from textgen_operator.plan.scaling import scaled, scaling, unknown_load
from textgen_operator.plan.settings import live_files
from textgen_operator.plan.source_watch import watch_source
from textgen_operator.plan.split import revision_labels, split_of
from textgen_operator.plan.sweeping import sweeping
from textgen_operator.plan.verdict import judged
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.config.fit.check import Fit

_NEEDED_BY_PODS = {Kind.CONTROLLER_REVISION, Kind.CONFIG_MAP, Kind.CLAIM, Kind.DEPLOYMENT}


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    history: History
    obstacle: Finding | None = None
    """What stands between the spec and the Deployment."""
    warning: Finding | None = None
    """What is wrong with the source or the store, though no pod suffers from it yet."""
    scale: Scale | None = None
    routes: Routes = field(default_factory=Routes)
    deployed: Deployed | None = None
    canary: Canary | None = None
    files: Mapping[str, str] = field(default_factory=dict)
    fit: Fit | None = None
    adapters: Mapping[str, Finding] = field(default_factory=dict)
    """What keeps each adapter, by its name, from being given to the pods."""
    writes: list[Write] = field(default_factory=list)
    """In the order of execution. Deleting comes after applying, so a Job's result is stored before the Job goes."""
    again_in: float | None = None


def plan(observed: Observed, diagnosis: Diagnosis, defaults: Defaults) -> Plan:
    history = recovered_history(observed)
    if observed.resource.controls is None:
        assert isinstance(observed.resource.service, ManifestError)
        return Plan(history=history, obstacle=invalid_spec(observed.resource.service))
    refusals = observed.refusals
    # A pull that is refused holds nothing up.
    observed = replace(guarded(observed), refusals=[each for each in refusals if not is_pull(observed, each.write.ref)])
    if conflict := name_conflict(observed, _essential_children(observed)):
        return Plan(history=history, obstacle=conflict, scale=observed.scale, again_in=CONFLICT_POLL_SECONDS)

    sized = scaling(observed, diagnosis, serving_side(observed, history), defaults)
    observed = scaled(observed, sized.scale)
    history = judged(observed, diagnosis, history)
    adapters = inspect_adapters(observed, diagnosis, history, defaults)
    proposal = keeping_canary(observed, history, propose(observed, diagnosis, history, adapters, defaults))
    refused = _refused_kinds(observed)
    may_begin = proposal.work.finding is None and refused.isdisjoint(_NEEDED_BY_PODS)
    stable = serving_side(observed, proposal.history)
    choice = choose(covered(observed, stable), diagnosis, stable, may_begin=may_begin)
    deployed = choice.deployed
    canary = follow_canary(observed, diagnosis, proposal.history, deployed, may_begin=may_begin)
    history = noting(proposal.history, canary).trimmed(deployed.revision if deployed else None)
    if Kind.CONFIG_MAP in refused:  # It may be the candidate's settings that it cannot hold.
        files = live_files(observed, stable.without_candidate(), deployed)
    else:
        files = live_files(observed, stable, deployed, canary.deployed if canary else None)
    files = with_fallbacks(observed, history, files)

    upkeep = [
        watch_source(observed, diagnosis, history.serving, defaults),
        *sweeping(observed, diagnosis, history, defaults),
    ]
    works = [proposal.work, choice.waiting, *adapters.works, *upkeep, *([deployed.preflight] if deployed else [])]
    works += pulling(observed, diagnosis, history)
    routes = routing(observed, diagnosis, history, deployed, split_of(observed, history, canary, files), defaults)
    desired = desired_children(observed, history, deployed, files, routes, defaults)
    desired += canary_children(observed, history, canary)
    desired = with_group_networks(observed, desired, defaults) + [work.create for work in works if work.create]
    conflict = name_conflict(observed, {Ref.to(each) for each in desired})
    obstacle = refused_write(observed.refusals) or conflict or proposal.work.finding or choice.waiting.finding
    jobs = {name for work in works for name in work.keep}
    if refused & _NEEDED_BY_PODS:  # What a Job has found may not have been stored.
        jobs |= unspent(observed)
    spec_serves = bool(history.serving and observed.ready) and not history.candidate and not obstacle
    refreshing = refreshes(observed, files)
    writes = [
        *departures(observed),
        *applying(observed, desired),
        *labelling_leaders(observed),
        *relabelling(observed, desired),
        *revision_labels(observed, history, files),
        *other_claims(observed, in_use(history, deployed), spec_serves=spec_serves),
        *pruning(observed, desired, jobs),
        *refreshing.writes,
        *routes.writes,
    ]
    timers = [
        *(work.again_in for work in works),
        deployed.again_in if deployed else None,
        observed.look_again_in,
        seconds_to_wait(observed),
        seconds_until_endings_are_old(observed),
        CONFLICT_POLL_SECONDS if conflict else None,
        REFUSED_RETRY_SECONDS if observed.refusals else None,
        refreshing.again_in,
        sized.again_in,
        routes.again_in,
    ]
    return Plan(
        history=history,
        obstacle=obstacle,
        warning=next((work.finding for work in upkeep if work.finding), unknown_load(observed)),
        scale=sized.scale,
        routes=routes,
        deployed=deployed,
        canary=canary,
        files=files,
        fit=proposal.fit,
        adapters={**adapters.findings, **proposal.refused_adapters},
        writes=[write for write in writes if all(write != each.write for each in refusals)],
        again_in=min(filter(None, timers), default=None),
    )


def _essential_children(observed: Observed) -> list[Ref]:
    """Returns the children whose names must be ours before anything is written. Running pods need no new Service."""
    kinds = [Kind.DEPLOYMENT, Kind.CONFIG_MAP, *([] if observed.deployment else [Kind.SERVICE])]
    return [names.fixed_child(observed.resource.metadata.name, kind) for kind in kinds]


def _refused_kinds(observed: Observed) -> set[Kind]:
    """The routers' children do not count, since no pod of the model needs them."""
    for_routers = names.router_children(observed.resource.metadata.name)
    writes = (each.write for each in observed.refusals if each.write.verb is not Verb.DELETE)
    return {write.ref.kind for write in writes if write.ref not in for_routers}
