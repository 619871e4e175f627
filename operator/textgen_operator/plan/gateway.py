"""One plan for a gateway: its table, whether it may be exposed yet, and the writes."""

from dataclasses import dataclass, field

from textgen_crds.manifest import ManifestError
from textgen_operator.children.gateway import gateway_children
from textgen_operator.findings import Finding
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Ref
from textgen_operator.kube.writes import Verb, Write
from textgen_operator.observe.gateway import ObservedGateway
from textgen_operator.plan.candidate import invalid_spec
from textgen_operator.plan.gateway_table import Table, gateway_table
from textgen_operator.plan.objects import (
    CONFLICT_POLL_SECONDS,
    REFUSED_RETRY_SECONDS,
    applying,
    name_conflict,
    refused_write,
    relabelling,
)
from textgen_operator.plan.reload import router_refreshes
from textgen_runtime.config.defaults import Defaults


@dataclass(frozen=True, slots=True, kw_only=True)
class GatewayPlan:
    table: Table | None = None
    """`None` if nothing could be planned, so that the pods' table stays as it is."""
    stays_inside: bool = False
    """The Service is not exposed yet, as the spec asks."""
    obstacle: Finding | None = None
    writes: list[Write] = field(default_factory=list)
    again_in: float | None = None


def plan_gateway(observed: ObservedGateway, defaults: Defaults) -> GatewayPlan:
    owner, spec = observed.owner, observed.spec
    if isinstance(spec, ManifestError):
        return GatewayPlan(obstacle=invalid_spec(spec))
    # Running pods need no Service, and their table must go on following the services.
    kinds = [Kind.DEPLOYMENT, Kind.CONFIG_MAP, *([] if observed.child(Kind.DEPLOYMENT) else [Kind.SERVICE])]
    if conflict := name_conflict(observed, [names.gateway_child(owner.name, kind) for kind in kinds]):
        return GatewayPlan(obstacle=conflict, again_in=CONFLICT_POLL_SECONDS)

    is_exposed = spec.service.is_exposed or observed.is_exposed
    table = gateway_table(owner, spec, observed.members, observed.status.models, is_exposed=is_exposed)
    stays_inside = spec.service.is_exposed and not _may_be_exposed(observed, table)
    if stays_inside:
        spec = spec.model_copy(update={"service": spec.service.model_copy(update={"type": "ClusterIP"})})
    desired = gateway_children(owner, spec, table.config, defaults, observed.child(Kind.SERVICE))
    wanted = set(map(Ref.to, desired))
    conflict = name_conflict(observed, wanted)
    refreshing = router_refreshes(observed.live_pods, table.digest, observed.now)
    writes = [*applying(observed, desired), *relabelling(observed, desired), *refreshing.writes]
    if (budget := observed.child(Kind.DISRUPTION_BUDGET)) and Ref.to(budget) not in wanted:
        writes.append(Write(Verb.DELETE, budget))
    timers = [
        refreshing.again_in,
        CONFLICT_POLL_SECONDS if conflict else None,
        REFUSED_RETRY_SECONDS if observed.refusals else None,
    ]
    return GatewayPlan(
        table=table,
        stays_inside=stays_inside,
        obstacle=refused_write(observed.refusals) or conflict,
        writes=[write for write in writes if all(write != each.write for each in observed.refusals)],
        again_in=min(filter(None, timers), default=None),
    )


def _may_be_exposed(observed: ObservedGateway, table: Table) -> bool:
    """A pod that still has the table from before would let the world in to the services that have no keys."""
    if observed.is_exposed:
        return True
    if any(each.write.ref.kind is Kind.CONFIG_MAP for each in observed.refusals):
        return False
    pods = observed.live_pods
    return all(pod.router.config_digest == table.digest if pod.router else not table.withheld for pod in pods)
