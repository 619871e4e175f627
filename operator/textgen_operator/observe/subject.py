"""What the observation of a service and that of a gateway have alike, for the steps that treat them alike."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Protocol

from textgen_crds.child_metadata import ChildMetadata
from textgen_crds.service import Metadata
from textgen_crds.status import Condition
from textgen_operator.kube.objects import Ref
from textgen_operator.observe.children import Child
from textgen_operator.observe.pods import Pod


class Subject(Protocol):
    @property
    def now(self) -> datetime: ...

    @property
    def owner(self) -> Metadata: ...

    @property
    def conditions(self) -> Sequence[Condition]:
        """Those of the status before this reconcile."""

    @property
    def child_metadata(self) -> ChildMetadata: ...

    @property
    def children(self) -> Mapping[Ref, Child]: ...

    @property
    def every_pod(self) -> Sequence[Pod]: ...
