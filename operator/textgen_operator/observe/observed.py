"""Everything that a plan depends on, the time included."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from pydantic import ConfigDict, ValidationError

from textgen_crds.base import Model
from textgen_crds.child_metadata import ChildMetadata
from textgen_crds.manifest import ManifestError, parse
from textgen_crds.scaling import Autoscaling, Routing
from textgen_crds.service import Metadata, TextGenService
from textgen_crds.serving import Limits
from textgen_crds.spec import Auth, Rollout, ServiceSpec
from textgen_crds.status import Condition, Status
from textgen_crds.storage import Storage
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest, Ref, annotation, name_of
from textgen_operator.kube.writes import Refusal
from textgen_operator.observe.children import (
    Child,
    Claim,
    Deployment,
    Job,
    is_exposed,
    parse_child,
    parse_claim,
    parse_deployment,
    parse_job,
)
from textgen_operator.observe.demand import Demand
from textgen_operator.observe.groups import Group, folded, parse_groups
from textgen_operator.observe.pods import Ending, Pod
from textgen_operator.observe.revisions import PinnedModel, Revision, Scale, parse_revision
from textgen_operator.observe.shape import Variant
from textgen_runtime.protocol.pod import is_closed
from textgen_runtime.protocol.weights import claim_of


class Controls(Model):
    """The sections of the spec that apply to whatever serves. They are read apart, so no mistake holds them up."""

    model_config = ConfigDict(extra="ignore")

    replicas: int = 1
    autoscaling: Autoscaling | None = None
    routing: Routing | None = None
    limits: Limits = Limits()
    auth: Auth | None = None
    service: ServiceSpec = ServiceSpec()
    rollout: Rollout = Rollout()
    storage: Storage = Storage()
    child_metadata: ChildMetadata = ChildMetadata()

    @property
    def secret(self) -> str | None:
        return self.auth.secret if self.auth else None

    @property
    def zero_after_seconds(self) -> int | None:
        return self.autoscaling.zero_after_seconds if self.autoscaling else None

    @property
    def routed(self) -> bool:
        """Whether the service is to have routers."""
        return bool(self.routing or self.zero_after_seconds or self.rollout.canary)

    @property
    def routers(self) -> Routing:
        return self.routing or Routing()


@dataclass(frozen=True, slots=True, kw_only=True)
class Resource:
    metadata: Metadata
    status: Status
    service: TextGenService | ManifestError
    """The CRD's rules cannot check everything, so the API server may hold a spec that cannot be read."""
    controls: Controls | None

    @classmethod
    def read(cls, manifest: Manifest) -> "Resource":
        service: TextGenService | ManifestError
        try:
            service = parse(manifest)
        except ManifestError as error:
            service = error
        try:
            controls = Controls.model_validate(manifest["spec"])
        except ValidationError:
            controls = None
        metadata, status = Metadata.model_validate(manifest["metadata"]), Status.read(manifest.get("status"))
        return cls(metadata=metadata, status=status, service=service, controls=controls)

    @property
    def reload(self) -> str | None:
        return self.metadata.annotations.get(names.RELOAD)

    @property
    def named_claims(self) -> list[str]:
        """The user's own claims: that of a pvc:// model, and storage.claimName."""
        source = claim_of(self.service.spec.model.uri) if isinstance(self.service, TextGenService) else None
        store = self.controls.storage.claim_name if self.controls else None
        return [name for name in (source and source.name, store) if name]

    @property
    def adapter_claims(self) -> list[str]:
        adapters = self.service.spec.adapters if isinstance(self.service, TextGenService) else None
        return [claim.name for adapter in adapters or () if (claim := claim_of(adapter.uri))]


@dataclass(frozen=True, slots=True, kw_only=True)
class Observed:
    now: datetime
    resource: Resource
    children: Mapping[Ref, Child]
    revisions: Sequence[Revision]
    deployment: Deployment | None
    canary_deployment: Deployment | None = None
    component: str = names.SERVER
    """The side that `deployment` and `servers` are about."""
    live_files: Mapping[str, str]
    """The ConfigMap's data."""
    inspected: PinnedModel | None
    """A model that 0.1.0 had inspected and not yet deployed."""
    jobs: Sequence[Job]
    claims: Mapping[str, Claim]
    pods: Sequence[Pod]
    """With one pod in the place of each group's."""
    groups: Sequence[Group] = ()
    scale: Scale | None = None
    demand: Demand = field(default_factory=Demand)
    device_memory: int | None = None
    """The bytes of the largest device of the spec's type, by the nodes' labels."""
    models_in_use: frozenset[str] | None = None
    """The stored models that any service of the namespace uses. They are looked up only when a sweep is due."""
    look_again_in: float | None = None
    """Set while something is held up whose news would come only as an Event, since we watch none."""
    refusals: Sequence[Refusal] = ()
    """The writes that this reconcile has tried in vain."""

    @classmethod
    def of(
        cls,
        now: datetime,
        resource: Resource,
        objects: Iterable[Manifest],
        pods: Sequence[Pod],
        warnings: Mapping[Ref, str],
        replica_sets: Sequence[Manifest] = (),
    ) -> "Observed":
        owner = resource.metadata
        children = {Ref.to(each): parse_child(each, owner) for each in objects}
        ours = {ref: child.manifest for ref, child in children.items() if child.is_ours}
        deployment = ours.get(names.fixed_child(owner.name, Kind.DEPLOYMENT))
        canary = ours.get(names.deployment_of(owner.name, names.CANARY))
        config_map = ours.get(names.fixed_child(owner.name, Kind.CONFIG_MAP))
        revisions = (parse_revision(each) for ref, each in ours.items() if ref.kind is Kind.CONTROLLER_REVISION)
        groups = parse_groups(children, pods, warnings, now)
        return cls(
            now=now,
            resource=resource,
            children=children,
            revisions=list(filter(None, revisions)),
            deployment=parse_deployment(deployment, replica_sets, warnings) if deployment else None,
            canary_deployment=parse_deployment(canary, replica_sets, warnings) if canary else None,
            live_files=config_map.get("data", {}) if config_map else {},
            inspected=PinnedModel.read(annotation(config_map, names.KEPT_MODEL)),
            jobs=[parse_job(each, warnings.get(ref)) for ref, each in ours.items() if ref.kind is Kind.JOB],
            claims={
                name_of(child.manifest): parse_claim(child, warnings.get(ref))
                for ref, child in children.items()
                if ref.kind is Kind.CLAIM
            },
            pods=folded(pods, groups),
            groups=groups,
            scale=Scale.read(annotation(config_map, names.SCALE)),
        )

    @property
    def owner(self) -> Metadata:
        return self.resource.metadata

    @property
    def conditions(self) -> Sequence[Condition]:
        return self.resource.status.conditions

    @property
    def child_metadata(self) -> ChildMetadata:
        return self.controls.child_metadata

    @property
    def controls(self) -> Controls:
        """Only for a plan, which is not made without them."""
        assert self.resource.controls
        return self.resource.controls

    @property
    def every_pod(self) -> list[Pod]:
        """The pods as Kubernetes has them: each rank of a group, and nothing for a group that has none."""
        return [each for pod in self.pods for each in (pod.ranks if pod.group else (pod,))]

    @property
    def servers(self) -> list[Pod]:
        """The Deployment's pods, less those that are stopping or have ended."""
        return [pod for pod in self.pods if pod.variant and not pod.gone and pod.component == self.component]

    @property
    def canaries(self) -> list[Pod]:
        return replace(self, component=names.CANARY).servers

    @property
    def ready(self) -> list[Pod]:
        return [pod for pod in self.servers if pod.ready]

    @property
    def answering(self) -> list[Pod]:
        """The ready pods that let someone in: a pod may be ready, and closed or without a key."""
        return [
            pod for pod in self.ready if not (pod.runtime and (pod.runtime.closed or pod.runtime.has_keys is False))
        ]

    @property
    def is_available(self) -> bool:
        """Whether someone is answered, be it only by a canary."""
        has_weight = any(each.record.canary.weight for each in self.revisions if each.record.canary)
        return bool(self.answering or (has_weight and replace(self, component=names.CANARY).answering))

    @property
    def has_canary(self) -> bool:
        """Whether the spec asks for a canary, or one still runs, as it does while it is being promoted."""
        return self.controls.rollout.canary is not None or any(each.record.canary for each in self.revisions)

    @property
    def asleep(self) -> bool:
        return self.scale is not None and self.scale.slept_at is not None

    @property
    def wants_routers(self) -> bool:
        return self.controls.routed or self.has_canary

    @property
    def routers(self) -> list[Pod]:
        """The routers' pods, less those that are stopping or have ended."""
        return [pod for pod in self.pods if pod.is_router and not pod.gone]

    @property
    def routes_traffic(self) -> bool:
        """Whether the Service selects the routers."""
        selector = self._service["spec"].get("selector", {}) if self._service else {}
        return bool(selector.get(names.COMPONENT_LABEL) == names.ROUTER)

    @property
    def is_exposed(self) -> bool:
        """Whether the Service can be reached from outside the cluster now, whatever the spec asks for."""
        return is_exposed(self._service)

    @property
    def _service(self) -> Manifest | None:
        live = self.children.get(names.fixed_child(self.owner.name, Kind.SERVICE))
        return live.manifest if live and live.is_ours else None

    @property
    def shared_claims(self) -> set[str]:
        """The names of the claims that many nodes can mount at once."""
        return {name for name, claim in self.claims.items() if claim.shared}

    @property
    def closed_files(self) -> set[str]:
        return {name for name, text in self.live_files.items() if is_closed(text)}

    @property
    def lacking_keys(self) -> list[Pod]:
        """The pods that lack the keys that the spec asks for."""
        return [pod for pod in self.servers if pod.variant and not pod.variant.enforces(self.controls.secret)]

    def with_controls(self, **sections: object) -> "Observed":
        return replace(self, resource=replace(self.resource, controls=self.controls.model_copy(update=sections)))

    def of_canary(self, replicas: int) -> "Observed":
        """Returns the observation in which the canary's Deployment and pods stand for the service's."""
        return replace(self.with_controls(replicas=replicas), component=names.CANARY, deployment=self.canary_deployment)

    def servers_of(self, variant: Variant) -> list[Pod]:
        return [pod for pod in self.servers if pod.variant == variant]

    def endings_of(self, variant: Variant) -> dict[str, Ending]:
        """Returns how each pod ended that was left behind, by its name, the latest last. Some may be months old."""
        ended = ((pod.name, pod.ending) for pod in self.pods if pod.variant == variant and pod.ending)
        return dict(sorted(ended, key=lambda pair: pair[1].at))

    def seconds_since(self, moment: datetime) -> float:
        return (self.now - moment).total_seconds()
