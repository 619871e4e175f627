"""The serving pod: a fetch step, then the vendor's engine on loopback and our runtime in front of it.

Settings that are tied to the engine are annotations of the pod, projected as files. An old pod thus never reads a new
model's settings, and users' text passes through no command line.
"""

from textgen_operator import names
from textgen_operator.children.common import (
    confined,
    labels,
    literal,
    own_container,
    pod_basics,
    weights_container,
    without_empty,
)
from textgen_operator.children.config_map import LIVE_FILE
from textgen_operator.objects import Kind, Manifest, short_hash
from textgen_runtime.config.pod import ADMIN_PORT, API_PORT, LINGER_SECONDS
from textgen_runtime.config.resolve import Resolved
from textgen_runtime.config.weights import fetch_command, store_folder
from textgen_runtime.engines.launch import LOOPBACK

FETCH, ENGINE, RUNTIME = "fetch", "engine", "runtime"

_ENGINE_PORT = 8001
_SERVER_FILE, _CHAT_TEMPLATE_FILE = "server.json", "chat-template.jinja"
_PATHS = {
    "store": "/var/lib/textgen/models",
    "settings": "/etc/textgen/settings",
    "live": "/etc/textgen/live",
    "api-keys": "/etc/textgen/api-keys",
    "engine-tmp": "/tmp",
    "runtime-tmp": "/tmp",
    "shm": "/dev/shm",
}

_LONGEST_LOAD_SECONDS = 3 * 3600
_EXIT_SECONDS = 20
_HUNG_GRACE_SECONDS = 5  # A hung process would otherwise be given the whole drain time to stop.

# An httpGet probe would also fail while the runtime restarts, and so cost the engine its loaded weights.
_FAILS_ONLY_IF_HUNG = f"""\
import http.client, sys
try:
    runtime = http.client.HTTPConnection("{LOOPBACK}", {ADMIN_PORT}, timeout=5)
    runtime.request("GET", "/engine/alive")
    sys.exit(runtime.getresponse().status == 503)
except OSError:
    pass
"""


def pod_template(resolved: Resolved, revision: str) -> Manifest:
    service, device = resolved.service, resolved.device
    weights = f"{_PATHS['store']}/{store_folder(resolved.request, revision)}"
    files = {_SERVER_FILE: resolved.server_config(f"http://{LOOPBACK}:{_ENGINE_PORT}", weights).dump()}
    if resolved.chat_template:
        files[_CHAT_TEMPLATE_FILE] = resolved.chat_template

    spec: Manifest = pod_basics() | {
        "terminationGracePeriodSeconds": LINGER_SECONDS + service.spec.rollout.drain_seconds + _EXIT_SECONDS,
        "initContainers": [_fetch(resolved, revision)],
        # The runtime is first, so that it starts while the engine's image is still being pulled.
        "containers": [_runtime(resolved), _engine(resolved, weights)],
        "volumes": _volumes(resolved, list(files)),
    }
    if device.resource:
        spec["tolerations"] = [{"key": device.resource, "operator": "Exists", "effect": "NoSchedule"}]
    if device.groups:
        spec["securityContext"]["supplementalGroups"] = list(device.groups)

    annotations = {_annotation(file): text for file, text in files.items()}
    annotations["kubectl.kubernetes.io/default-container"] = ENGINE
    if restart := service.metadata.annotations.get(names.RESTART):
        annotations[names.RESTART] = restart
    identity = {names.TEMPLATE_LABEL: short_hash([annotations, spec])}
    return {"metadata": {"labels": labels(service, names.SERVER) | identity, "annotations": annotations}, "spec": spec}


def _fetch(resolved: Resolved, revision: str) -> Manifest:
    # It reports progress on the admin port, which nothing else holds yet.
    command = fetch_command(resolved.request, revision, _PATHS["store"], ADMIN_PORT)
    return weights_container(resolved, FETCH, command) | {"volumeMounts": _mounts(write=["store"])}


def _runtime(resolved: Resolved) -> Manifest:
    keys = ["api-keys"] if resolved.service.spec.auth else []
    command = [
        *("python", "-m", "textgen_runtime.server"),
        f"--config={_PATHS['settings']}/{_SERVER_FILE}",
        f"--live-config={_PATHS['live']}/{LIVE_FILE}",
        *(f"--api-keys={_PATHS[volume]}" for volume in keys),
    ]
    return own_container(resolved, RUNTIME, command, resolved.runtime_resources) | {
        "ports": [{"name": "http", "containerPort": API_PORT}, {"name": "admin", "containerPort": ADMIN_PORT}],
        "readinessProbe": _ask_runtime("/readyz") | {"periodSeconds": 2, "timeoutSeconds": 5, "failureThreshold": 2},
        "livenessProbe": _ask_runtime("/healthz") | _fatal_probe(period=10, failures=6),
        "volumeMounts": _mounts(read=["store", "settings", "live", *keys], write=["runtime-tmp"]),
    }


def _engine(resolved: Resolved, weights: str) -> Manifest:
    device = resolved.device
    chat_template = f"{_PATHS['settings']}/{_CHAT_TEMPLATE_FILE}" if resolved.chat_template else None
    command = resolved.engine.command(python="python3", weights=weights, port=_ENGINE_PORT, chat_template=chat_template)

    # Our UID is in no vendor's /etc/passwd, and PyTorch asks for a user name and a home for its caches.
    env = {"USER": "textgen", "HOME": _PATHS["engine-tmp"], **command.env}
    own_env = resolved.service.spec.engine.env
    for variable in own_env:
        env.pop(variable.name, None)

    security = confined()
    if device.unconfined:
        security["seccompProfile"] = {"type": "Unconfined"}
    if device.root:
        security = {"allowPrivilegeEscalation": False, "runAsNonRoot": False, "runAsUser": 0, "runAsGroup": 0}

    return {
        "name": ENGINE,
        "image": resolved.engine_image,
        "args" if device.keeps_entrypoint else "command": literal(command.argv),
        "env": [
            *({"name": name, "value": value} for name, value in zip(env, literal(env.values()), strict=True)),
            *(variable.model_dump(exclude_none=True) for variable in own_env),
        ],
        "resources": without_empty(resolved.engine_resources.model_dump()),
        "securityContext": security,
        "startupProbe": _ask_runtime("/engine/started") | _fatal_probe(period=2, failures=_LONGEST_LOAD_SECONDS // 2),
        "livenessProbe": {"exec": {"command": ["python3", "-ISc", _FAILS_ONLY_IF_HUNG]}}
        | _fatal_probe(period=10, failures=2),
        "lifecycle": {"preStop": _ask_runtime("/engine/released")},
        "volumeMounts": _mounts(read=["store", "settings"], write=["engine-tmp", "shm"]),
    }


def _volumes(resolved: Resolved, files: list[str]) -> list[Manifest]:
    projected = [
        {"path": file, "fieldRef": {"apiVersion": "v1", "fieldPath": f"metadata.annotations['{_annotation(file)}']"}}
        for file in files
    ]
    volumes: list[Manifest] = [
        {"name": "store", "emptyDir": {}},
        {"name": "settings", "downwardAPI": {"items": projected}},
        {"name": "live", "configMap": {"name": names.child_names(resolved.service.metadata.name)[Kind.CONFIG_MAP]}},
        {"name": "runtime-tmp", "emptyDir": {}},
        {"name": "engine-tmp", "emptyDir": {}},
        # The engines' processes talk through shared memory, and a container's own is 64Mi.
        {"name": "shm", "emptyDir": {"medium": "Memory"}},
    ]
    if auth := resolved.service.spec.auth:
        volumes.append({"name": "api-keys", "secret": {"secretName": auth.api_keys_secret_ref.name, "optional": True}})
    return volumes


def _mounts(*, write: list[str], read: list[str] | None = None) -> list[Manifest]:
    return [
        *({"name": volume, "mountPath": _PATHS[volume], "readOnly": True} for volume in read or []),
        *({"name": volume, "mountPath": _PATHS[volume]} for volume in write),
    ]


def _ask_runtime(path: str) -> Manifest:
    # By number: a port's name is looked up only in the probed container.
    return {"httpGet": {"path": path, "port": ADMIN_PORT}}


def _fatal_probe(*, period: int, failures: int) -> Manifest:
    return {
        "periodSeconds": period,
        "timeoutSeconds": 15,
        "failureThreshold": failures,
        "terminationGracePeriodSeconds": _HUNG_GRACE_SECONDS,
    }


def _annotation(file: str) -> str:
    return f"textgen.dev/{file}"
