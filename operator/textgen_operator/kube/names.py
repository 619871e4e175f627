"""The names, labels and annotations by which the operator finds its objects again. They outlive releases."""

from textgen_operator.kube.objects import Kind, Ref, short_hash

MANAGER = "textgen-operator"
LEASE = "textgen-operator"

SERVICE_LABEL = "textgen.dev/service"
COMPONENT_LABEL = "textgen.dev/component"
MANAGER_LABEL = "app.kubernetes.io/managed-by"

# Components: the values of COMPONENT_LABEL. STORE also names the volume that holds the weights.
SERVER, CANARY, RANK = "server", "canary", "rank"
STORE, REVISION = "store", "revision"
PREFLIGHT, SOURCE_CHECK = "preflight", "check"
ROUTER, GATEWAY = "router", "gateway"
RELAYS = (ROUTER, GATEWAY)
"""The components that run the router's program."""

# Containers. The component of a Job with one container is that container's name.
INSPECT, PREPARE, FETCH, ENGINE, RUNTIME = "inspect", "prepare-cache", "fetch", "engine", "runtime"
SWEEP, PULL = "sweep", "pull"
FETCH_ADAPTERS = "fetch-adapters"  # It runs beside the engine, and is diagnosed like a user's sidecar.
OWN_CONTAINERS = (INSPECT, PREPARE, FETCH, RUNTIME, ENGINE, SWEEP)

# On pods: which template made this one, and which claims hold it to a node.
TEMPLATE_LABEL = "textgen.dev/template"
REVISION_LABEL = "textgen.dev/revision"  # only while there is a canary
CLAIM_LABEL_PREFIX = "claim.textgen.dev/"
OWN_PREFIXES = ("textgen.dev/", CLAIM_LABEL_PREFIX)

# On the pods of a group: its name as a label, and as annotations its size and the host name of its rank 0.
GROUP_LABEL = "textgen.dev/group"
NODES = "textgen.dev/nodes"
LEADER = "textgen.dev/leader"

# In a pod's spec: its volumes beside STORE, and the flags that tell its runtime of its keys and its live config.
SOURCE_VOLUME, SETTINGS_VOLUME, KEYS_VOLUME = "source", "settings", "api-keys"
KEYS_FLAG = "--api-keys="
LIVE_FLAG = "--live-config="

# On children. docs/architecture.md says what each holds.
APPLIED = "textgen.dev/applied"
RECORD = "textgen.dev/record"
ROLLOUT = "textgen.dev/rollout"
SCALE = "textgen.dev/scale"
KEPT_MODEL = "textgen.dev/kept-model"
EARLIER_MODEL = "textgen.dev/earlier-model"
KEPT_TEMPLATE = "textgen.dev/kept-template"
GROUP_RECORD = "textgen.dev/group-record"
REPLICAS = "textgen.dev/replicas"
DISPOSABLE = "textgen.dev/disposable"
ADAPTER = "textgen.dev/adapter"
CHILD_METADATA = "textgen.dev/child-metadata"

# On the resource, set by users: a new value has pods read their Secret again, or replaces them. Both are also on pods.
RELOAD = "textgen.dev/reload"
RESTART = "textgen.dev/restart"

_SUFFIXES = {
    Kind.SERVICE: "",
    Kind.DEPLOYMENT: "",
    Kind.CONFIG_MAP: "-textgen",
    Kind.DISRUPTION_BUDGET: "-textgen",
    Kind.NETWORK_POLICY: "-textgen",
}


def fixed_child(service: str, kind: Kind) -> Ref:
    return Ref(kind, service + _SUFFIXES[kind])


def fixed_children(service: str) -> list[Ref]:
    """Returns the children whose names follow from the service's alone."""
    return [fixed_child(service, kind) for kind in _SUFFIXES]


def deployment_of(service: str, component: str) -> Ref:
    return Ref(Kind.DEPLOYMENT, service if component == SERVER else f"{service}-textgen-{component}")


def canary_children(service: str) -> list[Ref]:
    name = deployment_of(service, CANARY).name
    return [Ref(Kind.DEPLOYMENT, name), Ref(Kind.DISRUPTION_BUDGET, name), pods_service(service, CANARY)]


def ranks_of(component: str) -> str:
    """Returns the component of a group's pods that take no requests."""
    return f"{component}-{RANK}"


def pods_service(service: str, component: str) -> Ref:
    """Returns the headless Service by which routers find the pods of this component."""
    return Ref(Kind.SERVICE, f"{service}-textgen-{component}")


def router_child(service: str, kind: Kind) -> Ref:
    return Ref(kind, deployment_of(service, ROUTER).name)


def router_children(service: str) -> list[Ref]:
    """Returns what a service has for the sake of its routers. The ConfigMap is made first, and deleted last."""
    running = (router_child(service, kind) for kind in (Kind.DEPLOYMENT, Kind.DISRUPTION_BUDGET))
    return [*running, pods_service(service, SERVER), router_child(service, Kind.CONFIG_MAP)]


def gateway_child(gateway: str, kind: Kind) -> Ref:
    return Ref(kind, gateway if kind is Kind.SERVICE else deployment_of(gateway, GATEWAY).name)


def gateway_children(gateway: str) -> list[Ref]:
    return [gateway_child(gateway, kind) for kind in _SUFFIXES]


def claim_label(claim: str) -> str:
    """Returns the label of the pods that mount this ReadWriteOnce claim, and so must share a node."""
    return CLAIM_LABEL_PREFIX + short_hash(claim)


def selector_labels(service: str, component: str) -> dict[str, str]:
    return {SERVICE_LABEL: service, COMPONENT_LABEL: component}


def selector(service: str, component: str = SERVER) -> str:
    return ",".join(f"{key}={value}" for key, value in selector_labels(service, component).items())
