"""Everything that a gateway's plan depends on: the resource, its children, and the services of its namespace."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from textgen_crds.child_metadata import ChildMetadata
from textgen_crds.gateway import GatewayMetadata, GatewaySpec, GatewayStatus, TextGenGateway
from textgen_crds.manifest import ManifestError, parse_as
from textgen_crds.serving import Limits
from textgen_crds.status import Condition, Phase
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest, Ref, condition, name_of
from textgen_operator.kube.writes import Refusal
from textgen_operator.observe.children import Child, is_exposed, parse_child
from textgen_operator.observe.pods import Pod


@dataclass(frozen=True, slots=True, kw_only=True)
class Member:
    """A TextGenService, as a gateway sees it. Only the CRD has checked its spec, since an invalid one still serves."""

    name: str
    created: str
    labels: Mapping[str, str]
    models: tuple[str, ...]
    """The served name and the adapters' names that its spec asks for."""
    secret: str | None
    is_open: bool
    """It has no keys on purpose."""
    max_body_bytes: int
    url: str | None
    phase: str | None
    is_available: bool
    serves_its_spec: bool
    """Not while it has a canary, though it is Ready then."""
    hides_its_keys: bool
    """Its ready pods have keys and do not report them, as those of 0.1.0."""

    @classmethod
    def read(cls, manifest: Manifest) -> Self:
        metadata, spec, status = manifest["metadata"], manifest["spec"], manifest.get("status", {})
        auth, ready = spec.get("auth", {}), condition(manifest, "Ready")
        secret = auth.get("apiKeysSecretRef", {}).get("name")
        served_name = spec["model"].get("servedName") or metadata["name"]
        is_ready = ready.get("status") == "True" and ready["observedGeneration"] == metadata["generation"]
        return cls(
            name=name_of(manifest),
            created=metadata.get("creationTimestamp", ""),
            labels=metadata.get("labels", {}),
            models=(served_name, *(adapter["name"] for adapter in spec.get("adapters", []))),
            secret=secret,
            is_open=auth.get("open", False),
            max_body_bytes=spec.get("limits", {}).get("maxBodyBytes", Limits().max_body_bytes),
            url=status.get("url"),
            phase=status.get("phase"),
            is_available=condition(manifest, "Available").get("status") == "True" or status.get("phase") == Phase.IDLE,
            serves_its_spec=is_ready and not status.get("canary"),
            hides_its_keys=bool(secret and status.get("readyReplicas") and "apiKeys" not in status),
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class ObservedGateway:
    now: datetime
    owner: GatewayMetadata
    spec: GatewaySpec | ManifestError
    status: GatewayStatus
    members: Sequence[Member]
    """Every service of the namespace, selected or not."""
    children: Mapping[Ref, Child]
    every_pod: Sequence[Pod]
    refusals: Sequence[Refusal] = ()
    """The writes that this reconcile has tried in vain."""

    @classmethod
    def of(
        cls,
        now: datetime,
        manifest: Manifest,
        services: Sequence[Manifest],
        objects: Sequence[Manifest],
        pods: Sequence[Pod],
    ) -> Self:
        spec: GatewaySpec | ManifestError
        try:
            spec = parse_as(TextGenGateway, manifest | {"status": None}).spec
        except ManifestError as error:
            spec = error
        owner = GatewayMetadata.model_validate(manifest["metadata"])
        return cls(
            now=now,
            owner=owner,
            spec=spec,
            status=GatewayStatus.read(manifest.get("status")),
            members=[Member.read(each) for each in services],
            children={Ref.to(each): parse_child(each, owner) for each in objects},
            every_pod=pods,
        )

    @property
    def conditions(self) -> Sequence[Condition]:
        return self.status.conditions

    @property
    def child_metadata(self) -> ChildMetadata:
        return self.spec.child_metadata if isinstance(self.spec, GatewaySpec) else ChildMetadata()

    @property
    def live_pods(self) -> list[Pod]:
        return [pod for pod in self.every_pod if not pod.gone]

    @property
    def is_exposed(self) -> bool:
        """Whether the Service can be reached from outside the cluster now, whatever the spec asks for."""
        return is_exposed(self.child(Kind.SERVICE))

    def child(self, kind: Kind) -> Manifest | None:
        """Returns the child of this kind, unless it is missing or another owner's."""
        found = self.children.get(names.gateway_child(self.owner.name, kind))
        return found.manifest if found and found.is_ours else None
