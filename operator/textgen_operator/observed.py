"""Everything that a plan depends on, the time included."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from textgen_crds.service import Metadata, TextGenService
from textgen_crds.status import Status
from textgen_operator.objects import Kind, Manifest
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
    job_refusals: Mapping[str, str] = field(default_factory=dict)
    """Why a Job's pod was not created, by the Job's name."""
    pods: Sequence[Pod] = ()

    @property
    def servers(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.template and not pod.gone]
