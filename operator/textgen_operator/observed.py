"""Everything that a plan depends on, the time included."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from textgen_crds.service import Metadata, TextGenService
from textgen_crds.status import Status
from textgen_operator.objects import Kind, Manifest, name_of
from textgen_operator.pods import Pod


@dataclass(frozen=True, slots=True, kw_only=True)
class Observed:
    now: datetime
    metadata: Metadata
    status: Status
    service: TextGenService | str
    """The resource, or why its spec cannot be read: the CRD's rules cannot check everything."""
    children: Mapping[Kind, Manifest] = field(default_factory=dict)
    strangers: Sequence[Manifest] = ()
    """Objects that have a child's name and another owner, or none."""
    jobs: Sequence[Manifest] = ()
    pods: Sequence[Pod] = ()
    claims: Mapping[str, Manifest] = field(default_factory=dict)
    """By name: those that the operator made for this service, and those that its spec names."""
    complaints: Mapping[str, str] = field(default_factory=dict)
    """What an Event says holds up a Job, a claim or a pod, by that object's name."""
    may_get_complaints: bool = False
    device_memory: int | None = None
    """The bytes of the largest device of the spec's type, by the nodes' labels."""

    def live(self, desired: Manifest) -> Manifest | None:
        kind = Kind.of(desired)
        return self.claims.get(name_of(desired)) if kind is Kind.CLAIM else self.children.get(kind)

    @property
    def servers(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.template and not pod.gone]

    def older_than(self, template: str) -> list[Pod]:
        """The pods of other templates, stopping ones too."""
        return [pod for pod in self.pods if pod.template not in (None, template) and not pod.eviction]
