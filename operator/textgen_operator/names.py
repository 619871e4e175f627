"""The names, labels and annotations by which the operator finds its objects again. They outlive releases."""

from textgen_operator.objects import Kind, short_hash

MANAGER = "textgen-operator"

SERVICE_LABEL = "textgen.dev/service"
COMPONENT_LABEL = "textgen.dev/component"
SERVER = "server"
STORE = "store"

# Containers. A Job's component is the name of its container.
INSPECT, PREPARE, FETCH, ENGINE, RUNTIME = "inspect", "prepare-cache", "fetch", "engine", "runtime"

# On pods: which template made this one.
TEMPLATE_LABEL = "textgen.dev/template"
CLAIM_LABEL_PREFIX = "claim.textgen.dev/"

# On children: the hash of what was last applied, and what `memory` keeps.
APPLIED = "textgen.dev/applied"
KEPT_MODEL = "textgen.dev/kept-model"
EARLIER_MODEL = "textgen.dev/earlier-model"
KEPT_TEMPLATE = "textgen.dev/kept-template"

# On the resource, set by users: a new value has pods read their Secret again, or replaces them. RELOAD is also on pods.
RELOAD = "textgen.dev/reload"
RESTART = "textgen.dev/restart"


def child_names(service: str) -> dict[Kind, str]:
    """The children of which there is at most one each."""
    ours = dict.fromkeys((Kind.CONFIG_MAP, Kind.DISRUPTION_BUDGET, Kind.NETWORK_POLICY), f"{service}-textgen")
    return {Kind.SERVICE: service, Kind.DEPLOYMENT: service, **ours}


def claim_label(claim: str) -> str:
    """On the pods that mount this ReadWriteOnce claim, and so must share a node."""
    return CLAIM_LABEL_PREFIX + short_hash(claim)


def selector_labels(service: str, component: str) -> dict[str, str]:
    return {SERVICE_LABEL: service, COMPONENT_LABEL: component}


def server_selector(service: str) -> str:
    return ",".join(f"{key}={value}" for key, value in selector_labels(service, SERVER).items())
