"""What a pod's spec asks for. A pod and a pod template are read alike, so that they can be compared."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import PurePosixPath
from typing import NamedTuple

from textgen_crds.quantity import parse_quantity
from textgen_operator.kube import names
from textgen_operator.kube.objects import Manifest, annotation, named, short_hash
from textgen_runtime.protocol.weights import ModelRequest, pinned_request

_CUSTOM_KEYS = "*"
_SCHEDULING_FIELDS = (
    "affinity",
    "resourceClaims",
    "runtimeClassName",
    "schedulerName",
    "schedulingGates",
    "tolerations",
    "topologySpreadConstraints",
)


class Variant(NamedTuple):
    """A revision's template with one choice of API keys. The pods of a variant are interchangeable."""

    template: str
    keys: str | None
    """The name of the Secret."""
    live_file: str
    """The key of the ConfigMap that its runtime reads."""

    def enforces(self, secret: str | None) -> bool:
        """Whether it lets in no one whom this Secret would keep out."""
        return secret is None or self.keys in (secret, _CUSTOM_KEYS)


@dataclass(frozen=True, slots=True, kw_only=True)
class Shape:
    variant: Variant | None = None
    """`None` for the pod of a Job."""
    nodes: int = 1
    """How many such pods make a replica."""
    amounts: Mapping[str, Decimal] = field(default_factory=dict)
    """What it takes of a node or a quota, under a quota's names, such as `requests.cpu` and `pods`."""
    placement: str = ""
    """Equal for two pods that may go to the same nodes."""
    scheduling: str = ""
    """Equal for two templates that are also alike in all else that a scheduler weighs, but for their amounts."""
    gates: tuple[str, ...] = ()
    claims: frozenset[str] = frozenset()
    one_node_claims: frozenset[str] = frozenset()
    """The claims that hold it to the node of the other pods that mount them."""

    @property
    def devices(self) -> set[str]:
        return {name.removeprefix("limits.") for name in self.amounts if name.startswith("limits.") and "/" in name}

    def count_of(self, device: str) -> int:
        return int(self.amounts.get(f"limits.{device}", 0))


def amount_name(resource: str) -> str:
    """Returns the one name that `Shape.amounts` has for what the scheduler or a quota calls `resource`."""
    if resource in ("pods", "count/pods"):
        return "pods"
    return resource if resource.startswith(("requests.", "limits.")) else f"requests.{resource}"


def shape_of(pod: Manifest) -> Shape:
    spec, labels = pod["spec"], pod["metadata"].get("labels", {})
    sources = (volume.get("persistentVolumeClaim") for volume in spec.get("volumes", []))
    affinity = spec.get("affinity", {})
    claims = frozenset(source["claimName"] for source in sources if source)
    nodes = int(annotation(pod, names.NODES) or 1)
    return Shape(
        variant=variant_of(pod) if names.TEMPLATE_LABEL in labels else None,
        nodes=nodes,
        amounts=_amounts(spec),
        placement=short_hash(
            [spec.get("nodeSelector") or None, *map(affinity.get, ("nodeAffinity", "podAntiAffinity"))]
        ),
        scheduling=short_hash([nodes, sorted(claims), *map(spec.get, _SCHEDULING_FIELDS)]),
        gates=tuple(gate.get("name", "") for gate in spec.get("schedulingGates", [])),
        claims=claims,
        one_node_claims=frozenset(claim for claim in claims if names.claim_label(claim) in labels),
    )


def variant_of(pod: Manifest) -> Variant:
    command: list[str] = named(pod["spec"]["containers"], names.RUNTIME).get("command", [])
    live = next((each for each in command if each.startswith(names.LIVE_FLAG)), "")
    keys = None
    if any(each.startswith(names.KEYS_FLAG) for each in command):
        # podTemplate may replace the volume, as for a secrets driver.
        keys = named(pod["spec"]["volumes"], names.KEYS_VOLUME).get("secret", {}).get("secretName", _CUSTOM_KEYS)
    return Variant(pod["metadata"]["labels"][names.TEMPLATE_LABEL], keys, PurePosixPath(live).name)


def fetch_of(template: Manifest) -> Manifest:
    """Returns the init container that gets a serving pod its weights."""
    return named(template["spec"]["initContainers"], names.FETCH)


def request_of(template: Manifest) -> ModelRequest:
    """Returns the weights that a serving pod asks for, pinned to their commit."""
    return pinned_request(fetch_of(template)["command"])


def store_volume_of(template: Manifest) -> Manifest:
    return named(template["spec"]["volumes"], names.STORE)


def _amounts(spec: Manifest) -> dict[str, Decimal]:
    """Containers run together, and init containers one at a time before them."""
    total = {"pods": Decimal(1)}
    for container in spec["containers"]:
        for name, amount in _asked(container).items():
            total[name] = total.get(name, 0) + amount
    for container in spec.get("initContainers", []):
        for name, amount in _asked(container).items():
            total[name] = max(total.get(name, amount), amount)
    return total


def _asked(container: Manifest) -> dict[str, Decimal]:
    resources = container.get("resources", {})
    return {
        f"{bound}.{name}": parse_quantity(str(amount))
        for bound in ("requests", "limits")
        for name, amount in resources.get(bound, {}).items()
    }
