"""A service's routers: whether they run, what they are told, and whether the Service sends them its traffic.

Routers come before the Service selects them, go after it has stopped, and keep their config and their way to the pods
until the last has drained.
"""

from dataclasses import dataclass, field, replace

from pydantic import ValidationError

from textgen_crds.status import Phase
from textgen_operator.children.api_keys import with_keys
from textgen_operator.children.routing import router_config, routers_inputs, running_routers
from textgen_operator.findings import Diagnosis, Finding, Severity, no_api_keys
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest, Ref, condition
from textgen_operator.kube.writes import Verb, Write
from textgen_operator.observe.children import is_refused_pods, refusal_cause
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.revisions import Revision
from textgen_operator.plan.deployed import Deployed
from textgen_operator.plan.entrance import entrance
from textgen_operator.plan.history import History
from textgen_operator.plan.reload import router_refreshes
from textgen_operator.plan.split import Split
from textgen_operator.plan.verdict import PATIENCE_SECONDS
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.protocol.pod import digest
from textgen_runtime.protocol.router import CONFIG_FILE, RouterConfig, RouterStatus

# Enough for the last pod to give its device back, or for an autoscaler to say that a node is coming.
_HELD_UP_SECONDS = 60
_STOPPED = "the service is stopped: its replicas is 0"
_STARTING = Finding(Phase.READY, "StartingRouters", "waiting for the routers to be ready and to find the pods")


@dataclass(frozen=True, slots=True, kw_only=True)
class Routes:
    entrance: str = names.SERVER
    """The component whose pods the Service selects."""
    children: list[Manifest] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    """What follows once the children have been applied."""
    unavailable: str | None = None
    """Why the routers hold no request for a pod."""
    lag: bool = False
    """A router is known not to have its config yet, or not to have found a canary that is to get traffic."""
    finding: Finding | None = None
    again_in: float | None = None


def routing(
    observed: Observed,
    diagnosis: Diagnosis,
    history: History,
    deployed: Deployed | None,
    split: Split,
    defaults: Defaults,
) -> Routes:
    owner, controls = observed.resource.metadata, observed.controls
    runs = observed.wants_routers or observed.routes_traffic
    if not deployed or not (runs or any(pod.is_router for pod in observed.pods)):
        return Routes(writes=_removing(observed, []))

    # A change reaches the routers only once it has served, so a bad one leaves them alone.
    revision = history.serving or deployed.revision
    server = with_keys(revision.pods.template, controls.secret)
    unavailable, patience = _unavailable(observed, deployed, revision)
    config = split.put_into(router_config(owner, controls, server, revision.content.settings))
    config = config.model_copy(
        update={
            "context_length": _context_length(observed, revision),
            "sleeps": config.sleeps and not unavailable,
            "unavailable": unavailable,
        }
    )
    children = routers_inputs(owner, config) + (running_routers(owner, controls, server, defaults) if runs else [])
    expected = digest(config.dump())
    refreshing = router_refreshes(observed.routers, expected, observed.now, observed.resource.reload)
    way_in = entrance(observed)
    return Routes(
        entrance=way_in.component,
        children=children,
        writes=[*_removing(observed, children), *refreshing.writes],
        unavailable=unavailable,
        lag=any(_lags(pod.router, config, expected) for pod in observed.routers if pod.ready and pod.router),
        finding=way_in.finding or (_finding(observed, diagnosis) if observed.wants_routers else None),
        again_in=min(filter(None, [patience, refreshing.again_in, way_in.again_in]), default=None),
    )


def _lags(router: RouterStatus, config: RouterConfig, expected: str) -> bool:
    misses_canary = bool(config.canary and config.canary.weight and not router.ready_canary_pods)
    return router.config_digest != expected or misses_canary


def _removing(observed: Observed, needed: list[Manifest]) -> list[Write]:
    """The budget is left to `pruning`, which knows that kind."""
    kept = set(map(Ref.to, needed))
    refs = (ref for ref in names.router_children(observed.resource.metadata.name) if ref not in kept)
    found = (observed.children.get(ref) for ref in refs if ref.kind is not Kind.DISRUPTION_BUDGET)
    return [Write(Verb.DELETE, each.manifest) for each in found if each and each.is_ours and not each.deleting]


def _unavailable(observed: Observed, deployed: Deployed, serving: Revision) -> tuple[str | None, float | None]:
    """Returns why no pod is to be waited for, or else the seconds after which that may be said."""
    finding = deployed.progress.finding
    if not observed.controls.replicas:
        return None if observed.asleep else _STOPPED, None
    if observed.ready or not finding.severity:
        return None, None
    if finding.severity is Severity.HELD_UP:
        # A candidate that is held up is about to be rolled back.
        patience = _HELD_UP_SECONDS + (PATIENCE_SECONDS if deployed.revision.label != serving.label else 0)
        starts = [observed.scale.woken_at if observed.scale else None, *(pod.created for pod in observed.servers)]
        starts += [ending.at for ending in observed.endings_of(deployed.rollout.variant).values()]
        left = max((patience - observed.seconds_since(start) for start in starts if start), default=0)
        if left > 0:
            return None, left
    return f"{finding.reason}: {finding.message}", None


def _context_length(observed: Observed, revision: Revision) -> int | None:
    """Only a running engine knows it, so the config remembers it for the time without one."""
    statuses = (pod.runtime for pod in observed.ready if pod.template == revision.label)
    if lengths := [status.context_length for status in statuses if status and status.context_length]:
        return min(lengths)
    live = observed.children.get(names.router_child(observed.resource.metadata.name, Kind.CONFIG_MAP))
    try:
        return RouterConfig.model_validate_json(live.manifest["data"][CONFIG_FILE]).context_length if live else None
    except (KeyError, ValidationError):
        return None


def _for_a_router(message: str) -> str:
    """A diagnosis names the fields of a model's pod."""
    return message.replace("engine.resources", "runtime.resources").replace("runtime.image or ", "")


def _finding(observed: Observed, diagnosis: Diagnosis) -> Finding | None:
    live = observed.children.get(names.router_child(observed.resource.metadata.name, Kind.DEPLOYMENT))
    if live and is_refused_pods(live.manifest):
        cause = refusal_cause(condition(live.manifest, "ReplicaFailure").get("message", ""))
        remedy = "make room for it, or lower routing.replicas or runtime.resources"
        message = f"the namespace refuses a router's pod ({cause}): {remedy}"
        return Finding(Phase.READY, "RouterPodRejected", message, Severity.FAILED)
    for pod in observed.routers:
        if not pod.ready and (fault := diagnosis.pods.get(pod.name)) and fault.severity:
            message = f"the router {pod.name} is not ready: {_for_a_router(fault.message)}"
            return replace(fault, phase=Phase.READY, reason=f"Router{fault.reason}", message=message)
        if pod.router and pod.router.has_keys is False:
            return no_api_keys(observed.controls.secret)
    return None if observed.routes_traffic and any(pod.ready for pod in observed.routers) else _STARTING
