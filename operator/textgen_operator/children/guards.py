"""What spec.podTemplate may hold.

The operator creates pods with its own rights, so a template must not get its author more than the administrator allows.
The tables list what is harmless, and not what is dangerous: a field that a later Kubernetes adds starts out refused.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from textgen_crds.quantity import parse_quantity
from textgen_crds.spec import PodTemplate
from textgen_operator.kube.names import ENGINE, FETCH, FETCH_ADAPTERS, OWN_PREFIXES, PREPARE, RUNTIME
from textgen_operator.kube.objects import Manifest
from textgen_runtime.config.defaults import PodTemplateRights
from textgen_runtime.config.errors import SpecError

_HOST, _PRIVILEGE, _ACCOUNT = "allowHostAccess", "allowPrivilege", "allowServiceAccounts"
_Need = tuple[str, str]  # a field's path, and the right that it takes

_FREE_IN_POD = {
    *("affinity", "containers", "dnsConfig", "dnsPolicy", "hostAliases", "imagePullSecrets", "initContainers"),
    *("nodeSelector", "preemptionPolicy", "priorityClassName", "readinessGates", "resourceClaims", "runtimeClassName"),
    *("schedulerName", "schedulingGates", "securityContext", "terminationGracePeriodSeconds", "tolerations"),
    *("topologySpreadConstraints", "volumes"),
}
_GUARDED_IN_POD = {
    **dict.fromkeys(("hostNetwork", "hostPID", "hostIPC", "nodeName"), _HOST),
    **dict.fromkeys(("serviceAccountName", "automountServiceAccountToken"), _ACCOUNT),
    "shareProcessNamespace": _PRIVILEGE,
}
# Those of the `restricted` Pod Security level.
_FREE_VOLUMES = {
    *("name", "configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "image", "persistentVolumeClaim"),
    *("projected", "secret"),
}
_HARMLESS_SECURITY: Mapping[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("fsGroup", "fsGroupChangePolicy", "readOnlyRootFilesystem"), lambda _: True),
    **dict.fromkeys(("runAsGroup", "supplementalGroups"), lambda _: True),
    **dict.fromkeys(("privileged", "allowPrivilegeEscalation"), lambda value: value is False),
    "runAsUser": lambda value: value != 0,
    "runAsNonRoot": lambda value: value is True,
    "capabilities": lambda value: value == {"drop": ["ALL"]},
    "seccompProfile": lambda value: value == {"type": "RuntimeDefault"},
}
_OWN_CONTAINERS = {"containers": (ENGINE, RUNTIME), "initContainers": (FETCH,)}
_SET_ELSEWHERE = {
    "image": "set engine.image or runtime.image",
    "command": "the operator writes it; set engine.extraArgs",
    "args": "the operator writes it; set engine.extraArgs",
}


def check_overlay(overlay: PodTemplate, rights: PodTemplateRights) -> None:
    for key in (*overlay.metadata.labels, *overlay.metadata.annotations):
        if key.startswith(OWN_PREFIXES):
            raise SpecError(f"spec.podTemplate.metadata: {key} belongs to the operator: use another prefix")
    granted = rights.model_dump()
    for path, right in _needs(overlay):
        if not granted[right]:
            raise SpecError(
                f"spec.podTemplate.{path} is not allowed: an administrator may set the chart's podTemplate.{right}"
            )


def _needs(overlay: PodTemplate) -> Iterator[_Need]:
    spec: Manifest = overlay.spec
    for key in overlay.metadata.annotations:
        if "security.beta.kubernetes.io" in key or "security.alpha.kubernetes.io" in key:  # AppArmor and seccomp
            yield f"metadata.annotations[{key}]", _PRIVILEGE
    for field, value in spec.items():
        if field not in _FREE_IN_POD and field not in _GUARDED_IN_POD:
            known = ", ".join(sorted({*_FREE_IN_POD, *_GUARDED_IN_POD}))
            raise SpecError(f"spec.podTemplate.spec.{field} cannot be set; the fields that can are {known}")
        if field in _GUARDED_IN_POD and value is not False:
            yield f"spec.{field}", _GUARDED_IN_POD[field]
    _check_placement(spec)
    _entries(spec, "schedulingGates", "spec")
    for path, secret in _entries(spec, "imagePullSecrets", "spec"):
        if not isinstance(secret.get("name"), str):
            raise SpecError(f"spec.podTemplate.{path} needs the name of a Secret")
    yield from _security(spec, "spec")
    for path, volume in _entries(spec, "volumes", "spec"):
        _check_volume(volume, path)
        yield from ((f"{path}.{source}", _HOST) for source in volume.keys() - _FREE_VOLUMES)
        for where, source in _entries(_mapping(volume, "projected", path), "sources", f"{path}.projected"):
            if source.keys() - {"configMap", "secret", "downwardAPI", "clusterTrustBundle"}:
                yield where, _ACCOUNT
    for field, own in _OWN_CONTAINERS.items():
        for path, container in _entries(spec, field, "spec"):
            _check_container(container, path, own)
            yield from _security(container, path)
            yield from (
                (f"{at}.hostPort", _HOST) for at, port in _entries(container, "ports", path) if "hostPort" in port
            )
            yield from ((at, _HOST) for at in _probes_of_other_hosts(container, path))


def _check_placement(spec: Manifest) -> None:
    _mapping(spec, "nodeSelector", "spec")
    required, path = spec, "spec"
    for field in ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"):
        required, path = _mapping(required, field, path), f"{path}.{field}"
    for at, term in _entries(required, "nodeSelectorTerms", path):
        for where, expression in _entries(term, "matchExpressions", at):
            if not isinstance(expression.get("key"), str):
                raise SpecError(f"spec.podTemplate.{where} needs a key")


def _check_volume(volume: Manifest, path: str) -> None:
    _mapping(volume, "secret", path)
    if not isinstance(volume.get("name"), str):
        raise SpecError(f"spec.podTemplate.{path} needs a name")
    claim = _mapping(volume, "persistentVolumeClaim", path)
    if claim and not isinstance(claim.get("claimName"), str):
        raise SpecError(f"spec.podTemplate.{path}.persistentVolumeClaim needs a claimName")


def _check_resources(container: Manifest, path: str) -> None:
    for bound in ("requests", "limits"):
        for name, amount in _mapping(_mapping(container, "resources", path), bound, f"{path}.resources").items():
            try:
                parse_quantity(str(amount))
            except ValueError as error:
                raise SpecError(f"spec.podTemplate.{path}.resources.{bound}.{name}: {error}") from None


def _check_container(container: Manifest, path: str, own: tuple[str, ...]) -> None:
    _check_resources(container, path)
    for at, mount in _entries(container, "volumeMounts", path):
        if not isinstance(mount.get("name"), str):
            raise SpecError(f"spec.podTemplate.{at} needs the name of a volume")
        if not isinstance(mount.get("mountPath"), str):
            raise SpecError(f"spec.podTemplate.{at} needs a mountPath")
    for at, variable in _entries(container, "env", path):
        if not isinstance(variable.get("name"), str):
            raise SpecError(f"spec.podTemplate.{at} needs a name")
    name = container.get("name")
    if name in own:
        for field in container.keys() & _SET_ELSEWHERE:
            raise SpecError(f"spec.podTemplate.{path}.{field} cannot be set for {name}: {_SET_ELSEWHERE[field]}")
    elif name in (PREPARE, FETCH_ADAPTERS):
        raise SpecError(f"spec.podTemplate.{path}: the name {name} belongs to the operator")
    elif not name or "image" not in container:
        raise SpecError(f"spec.podTemplate.{path}: name {' or '.join(own)} to change it, or give a new one an image")


def _security(holder: Manifest, path: str) -> Iterator[_Need]:
    for field, value in _mapping(holder, "securityContext", path).items():
        if field not in _HARMLESS_SECURITY or not _HARMLESS_SECURITY[field](value):
            yield f"{path}.securityContext.{field}", _PRIVILEGE


def _probes_of_other_hosts(node: Manifest, path: str) -> Iterator[str]:
    """Yields the probes and hooks that name a host, which the kubelet would call from the node's network."""
    for field, value in node.items():
        if isinstance(value, dict):
            if field in ("httpGet", "tcpSocket") and value.get("host"):
                yield f"{path}.{field}.host"
            yield from _probes_of_other_hosts(value, f"{path}.{field}")


def _mapping(holder: Manifest, field: str, path: str) -> Manifest:
    value = holder.get(field, {})
    if not isinstance(value, dict):
        raise SpecError(f"spec.podTemplate.{path}.{field} must be a mapping")
    return value


def _entries(holder: Manifest, field: str, path: str) -> list[tuple[str, Manifest]]:
    entries = holder.get(field, [])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise SpecError(f"spec.podTemplate.{path}.{field} must be a list of mappings")
    return [(f"{path}.{field}[{index}]", entry) for index, entry in enumerate(entries)]
