"""The routers' pods and their Deployment. They run the operator's own image, and follow it through upgrades."""

from collections.abc import Sequence

from textgen_crds.service import Metadata
from textgen_operator.children.common import child, labels, without_empty
from textgen_operator.children.derived_pod import job_metadata
from textgen_operator.children.group import KUEUE_PREFIX
from textgen_operator.children.overlay import job_fields
from textgen_operator.children.placement import off_the_pool
from textgen_operator.children.pod_parts import confined, spread_over_nodes, unprivileged
from textgen_operator.children.probes import ports_and_probes
from textgen_operator.children.volumes import KEYS_PATH, LIVE_PATH, Volume, live_volume
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest, named
from textgen_operator.observe.shape import shape_of, variant_of
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.protocol import router
from textgen_runtime.protocol.pod import LINGER_SECONDS

_EXIT_SECONDS = 10
_SETTLED_SECONDS = 2  # for which a new router is ready before an old one stops, so that kube-proxy has heard of it

_AS_THE_SERVERS = {"affinity", "nodeSelector", "priorityClassName", "securityContext", "tolerations"}
# They are about the engine's container, or would keep an autoscaler from removing a node that only a router is on.
_NOT_FOR_ROUTERS = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict",
    "karpenter.sh/do-not-disrupt",
    "kubectl.kubernetes.io/default-container",
}


def router_pod(
    owner: Metadata,
    component: str,
    config_map: str,
    command: list[str],
    defaults: Defaults,
    *,
    resources: Manifest,
    drain_seconds: int,
    volumes: Sequence[Volume] = (),
) -> Manifest:
    """Returns a template with the ConfigMap in `LIVE_PATH`. It has no emptyDir, which would pin its node."""
    volumes = [live_volume(config_map), *volumes]
    container = {
        "name": names.RUNTIME,
        "image": defaults.runtime_image,
        "imagePullPolicy": defaults.runtime_pull_policy,
        "command": command,
        **ports_and_probes(),
        "resources": resources,
        "securityContext": confined() | {"readOnlyRootFilesystem": True},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [volume.mount() for volume in volumes],
    }
    spec = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": unprivileged(fixed_ids=defaults.fixed_ids),
        "imagePullSecrets": [{"name": name} for name in defaults.image_pull_secrets],
        "terminationGracePeriodSeconds": LINGER_SECONDS + drain_seconds + _EXIT_SECONDS,
        "topologySpreadConstraints": [spread_over_nodes(owner.label, component)],
        "containers": [container],
        "volumes": [volume.manifest() for volume in volumes],
    }
    return {"metadata": {"labels": labels(owner, component)}, "spec": without_empty(spec)}


def router_deployment(owner: Metadata, component: str, name: str, template: Manifest, replicas: int) -> Manifest:
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": names.selector_labels(owner.label, component)},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "minReadySeconds": _SETTLED_SECONDS,
        "revisionHistoryLimit": 1,
        "template": template,
    }
    return child(owner, Kind.DEPLOYMENT, name=name, component=component) | {"spec": spec}


def service_router_pod(owner: Metadata, server: Manifest, drain_seconds: int, defaults: Defaults) -> Manifest:
    """Returns the template of a service's routers.

    `server` is the serving pods' template, with their keys. What a namespace demands of those, it demands of routers.
    """
    given = server["spec"]
    keys = named(given["volumes"], names.KEYS_VOLUME) if variant_of(server).keys else {}
    source = {field: value for field, value in keys.items() if field != "name"}
    template = router_pod(
        owner,
        names.ROUTER,
        names.router_child(owner.name, Kind.CONFIG_MAP).name,
        router.command(f"{LIVE_PATH}/{router.CONFIG_FILE}", KEYS_PATH if keys else None),
        defaults,
        resources=named(given["containers"], names.RUNTIME)["resources"],
        drain_seconds=drain_seconds,
        volumes=[Volume(names.KEYS_VOLUME, KEYS_PATH, source)] if keys else [],
    )
    spec = template["spec"] | {field: value for field, value in job_fields(given).items() if field in _AS_THE_SERVERS}
    logins = (each["name"] for pod in (given, spec) for each in pod.get("imagePullSecrets", []))
    spec["imagePullSecrets"] = [{"name": name} for name in dict.fromkeys(logins)]
    if "csi" in keys:  # A secrets driver asks for the keys as the pod's account.
        spec["serviceAccountName"] = given.get("serviceAccountName")
    metadata = {
        part: _for_routers(each) for part, each in job_metadata(owner, server["metadata"], names.ROUTER).items()
    }
    template = {"metadata": without_empty(metadata), "spec": without_empty(spec)}
    return off_the_pool(template, defaults.jobs, ()) if shape_of(server).devices else template


def _for_routers(entries: dict[str, str]) -> dict[str, str]:
    """Leaves out Kueue's keys too: a queue for devices would hold a router back, or put it on one of their nodes."""
    return {key: text for key, text in entries.items() if not (key in _NOT_FOR_ROUTERS or key.startswith(KUEUE_PREFIX))}
