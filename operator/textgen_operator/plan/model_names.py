"""Which service has each model name of a gateway.

A name stays with the service that has it for as long as that claims it, so no newcomer and no edit of another service
can draw its callers' prompts away. A free name goes to the oldest service that claims it. Status is the memory.
"""

from collections.abc import Sequence
from typing import NamedTuple

from textgen_crds.gateway import GatewayModel, ModelState
from textgen_operator.observe.gateway import Member


class NameClaim(NamedTuple):
    name: str
    member: Member
    holder: str
    """The service that has the name."""

    @property
    def is_granted(self) -> bool:
        return self.holder == self.member.name


def name_claims(members: Sequence[Member], before: Sequence[GatewayModel]) -> list[NameClaim]:
    """Returns the claims in the order of their names."""
    held: dict[str, set[str]] = {member.name: set() for member in members}
    for each in before:
        if each.state is not ModelState.CONFLICT and each.service in held:
            held[each.service].add(each.name)
    # Until a service serves its spec, its pods may still answer to the names that the spec had before.
    wanted = [
        (name, member)
        for member in sorted(members, key=lambda member: (member.created, member.name))
        for name in {*member.models, *(() if member.serves_its_spec else held[member.name])}
    ]
    holders = {name: member.name for name, member in wanted if name in held[member.name]}
    claims = [NameClaim(name, member, holders.setdefault(name, member.name)) for name, member in wanted]
    return sorted(claims, key=lambda claim: (claim.name, not claim.is_granted, claim.member.name))
