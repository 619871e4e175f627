"""The TextGenGateway resource: one endpoint for the services of a namespace."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, ClassVar, Final, Literal, Self

from pydantic import Field, model_validator

from textgen_crds.base import KEYED_BY_TYPE, Model, cel
from textgen_crds.child_metadata import ChildMetadata
from textgen_crds.core import ObjectName, Resources
from textgen_crds.service import API_VERSION, Metadata
from textgen_crds.spec import ServiceSpec
from textgen_crds.status import Condition, Reported

KIND: Final = "TextGenGateway"
PLURAL: Final = "textgengateways"
LABEL_SUFFIX: Final = ".gateway"

_VALUES = "values must be given with In and NotIn, and not with Exists and DoesNotExist"


class Requirement(Model):
    model_config = cel({"(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)": _VALUES})

    key: str = Field(min_length=1, max_length=317)
    """The label's key."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How the label is held against the values."""
    values: list[Annotated[str, Field(max_length=63)]] = Field([], max_length=256)
    """The values, for In and NotIn."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))

    @model_validator(mode="after")
    def _values_suit_the_operator(self) -> Self:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise ValueError(_VALUES)
        return self


class Selector(Model):
    match_labels: dict[str, str] = Field({})
    """Labels that a service must have."""
    match_expressions: list[Requirement] = Field([], max_length=64)
    """Further conditions on its labels, which must all hold."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        has_labels = self.match_labels.items() <= labels.items()
        return has_labels and all(each.matches(labels) for each in self.match_expressions)


class GatewayService(ServiceSpec):
    type: Literal["ClusterIP", "NodePort", "LoadBalancer"] = "ClusterIP"
    """The Service's type. Behind a NodePort or a LoadBalancer, only services that set auth are served."""


class Toleration(Model):
    key: str | None = None
    """The taint's key. With Exists and no key, every taint is tolerated."""
    operator: Literal["Equal", "Exists"] | None = None
    """Whether the taint's value must be the same. Equal if unset."""
    value: str | None = None
    """The taint's value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """The taint's effect. Any if unset."""
    toleration_seconds: int | None = None
    """How long a pod stays on a node with this NoExecute taint."""


class GatewayPods(ChildMetadata):
    node_selector: dict[str, str] = Field({})
    """Labels that their nodes must have."""
    tolerations: list[Toleration] = Field([], max_length=64)
    """The taints that their nodes may have."""
    priority_class_name: ObjectName | None = None
    """Their PriorityClass."""


class GatewaySpec(Model):
    selector: Selector = Selector()
    """Which TextGenServices of the namespace it serves, by their labels. All of them if unset."""
    replicas: int = Field(2, ge=0, le=100)
    """How many pods relay. kubectl scale and autoscalers may set it."""
    service: GatewayService = GatewayService()
    """The Service, which is named as the resource."""
    resources: Resources = Resources()
    """CPU and memory of each pod. A change replaces the pods."""
    pods: GatewayPods = GatewayPods()
    """Where the pods run, and what they must carry when they are admitted. A change replaces them."""
    child_metadata: ChildMetadata = ChildMetadata()
    """Put on every child and pod, with no restart. A key that pods or service.annotations sets wins."""


class ModelState(StrEnum):
    SERVED = "Served"
    UNAVAILABLE = "Unavailable"
    CONFLICT = "Conflict"
    WITHHELD = "Withheld"


class GatewayModel(Model):
    name: str
    """What a caller sends as the model: a served name or an adapter's."""
    service: str
    """The TextGenService that claims the name."""
    state: ModelState
    """Served also while its service sleeps. Unavailable: its service answers no one. Conflict: another service has the
    name. Withheld: the gateway is exposed, and the service sets no auth."""
    message: str | None = None
    """Why it is not served, or not listed."""


class GatewayCondition(Condition):
    type: str
    """Available (some pod relays), Ready (every pod has the current table), Progressing or ModelsAccepted (no name is
    in conflict or withheld). Reconciling and Stalled are listed only while they hold."""


class GatewayStatus(Reported):
    phase: Literal["Pending", "Ready", "Degraded", "Failed", "Stopped"] | None = None
    """The state in one word. When Degraded it serves, and something needs mending."""
    served: str | None = None
    """Models that are served out of those that the selected services claim, such as 3/4."""
    models: list[GatewayModel] = Field([])
    """Each name that a selected service claims."""
    conditions: list[GatewayCondition] = Field([], json_schema_extra=KEYED_BY_TYPE)
    """The state in detail."""


class GatewayMetadata(Metadata):
    kind: ClassVar[str] = KIND

    @property
    def label(self) -> str:
        """No service's name has a dot, so the children of the two kinds are never taken for each other's."""
        return self.name + LABEL_SUFFIX


class TextGenGateway(Model):
    """One endpoint for the TextGenServices of its namespace. It picks a service by the model that a request names."""

    api_version: Literal["textgen.dev/v1alpha1"] = API_VERSION
    kind: Literal["TextGenGateway"] = KIND
    metadata: GatewayMetadata
    spec: GatewaySpec = GatewaySpec()
    """Which services to serve, and how."""
    status: GatewayStatus = GatewayStatus()
    """What the operator reports."""
