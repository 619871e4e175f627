"""Which services a gateway leads to, and under which names."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlsplit

from textgen_crds.gateway import GatewayMetadata, GatewayModel, GatewaySpec
from textgen_crds.status import Phase
from textgen_operator.observe.gateway import Member
from textgen_operator.plan.model_names import NameClaim, name_claims
from textgen_runtime.protocol.gateway import Backend, GatewayConfig
from textgen_runtime.protocol.pod import digest, service_identity


@dataclass(frozen=True)
class Table:
    claims: Sequence[NameClaim]
    withheld: frozenset[str]
    """The services that are left out because the gateway is exposed."""
    config: GatewayConfig

    @cached_property
    def digest(self) -> str:
        return digest(self.config.dump())


def gateway_table(
    owner: GatewayMetadata,
    spec: GatewaySpec,
    services: Sequence[Member],
    before: Sequence[GatewayModel],
    *,
    is_exposed: bool,
) -> Table:
    # A service of the gateway's own name has no Service: that address would lead back here.
    members = [each for each in services if spec.selector.matches(each.labels) and each.name != owner.name]
    claims = name_claims(members, before)
    withheld = frozenset(each.name for each in members if is_exposed and not (each.secret or each.is_open))
    models: dict[str, list[str]] = {}
    for claim in claims:
        if claim.is_granted:
            models.setdefault(claim.holder, []).append(claim.name)
    backends = [
        Backend(
            name=member.name,
            identity=service_identity(owner.namespace or "default", member.name),
            host=urlsplit(member.url).hostname or "",
            port=urlsplit(member.url).port or 80,
            models=tuple(models.get(member.name, ())),
            keys=member.secret,
            stopped=member.phase == Phase.STOPPED,
        )
        for member in sorted(members, key=lambda member: member.name)
        if member.url and member.name not in withheld  # A service has no URL until the Service of its name is its own.
    ]
    largest = max((member.max_body_bytes for member in members), default=GatewayConfig().max_body_bytes)
    config = GatewayConfig(services=backends, cors_origins=spec.service.cors_origins, max_body_bytes=largest)
    return Table(claims, withheld, config)
