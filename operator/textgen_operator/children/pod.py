"""The serving pod: a fetch step, then the vendor's engine on loopback and our runtime in front of it.

Settings that are tied to the engine are annotations of the pod, projected as files. An old pod thus never reads a new
model's settings, and users' text passes through no command line.
"""

from textgen_operator.children.adapters import ADAPTERS, adapter_volumes, with_fetcher
from textgen_operator.children.blueprint import Blueprint
from textgen_operator.children.common import without_empty
from textgen_operator.children.compile_cache import cache_mount, keeps_cache, with_cache, with_cache_folder
from textgen_operator.children.overlay import over_server
from textgen_operator.children.pod_parts import (
    confined,
    fetch_container,
    literal,
    own_container,
    pod_field,
    pod_frame,
    prepare_container,
    source_volumes,
    spread_over_nodes,
)
from textgen_operator.children.probes import ask_runtime, fatal_probe, ports_and_probes
from textgen_operator.children.ranks import GROUP_FILE, as_rank, group_file
from textgen_operator.children.volumes import Volume, live_volume
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest, named, short_hash
from textgen_runtime.engines.accelerators import Device
from textgen_runtime.engines.launch import LOOPBACK
from textgen_runtime.protocol.pod import ADMIN_PORT, LINGER_SECONDS, ServerConfig

_ENGINE_PORT = 8001
_SETTINGS_PATH = "/etc/textgen/settings"
_SERVER_FILE, _CHAT_TEMPLATE_FILE = "server.json", "chat-template.jinja"
_RUNTIME_TMP = Volume("runtime-tmp", "/tmp", {"emptyDir": {}})
_ENGINE_TMP = Volume("engine-tmp", "/tmp", {"emptyDir": {}})
# The engines' processes talk through shared memory, and a container's own is 64Mi.
_SHM = Volume("shm", "/dev/shm", {"emptyDir": {"medium": "Memory"}})

_LONGEST_LOAD_SECONDS = 3 * 3600
_EXIT_SECONDS = 20
# The kubelet counts a probe that times out as failed. Ours has a timeout of its own, and is slow only for lack of CPU.
_PROBE_SECONDS = 600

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

_AWAITS_RELEASE = f"""\
import http.client
try:
    runtime = http.client.HTTPConnection("{LOOPBACK}", {ADMIN_PORT})
    runtime.request("GET", "/engine/released")
    runtime.getresponse()
except OSError:
    pass
"""

# Process 1 never gets a signal for which it has no handler. So a Python that is still importing would miss SIGTERM, and
# hold its device for the whole grace period. It handles SIGINT from the start.
_INTERRUPTS_IF_STARTING = """\
import os, signal
handled = int(open("/proc/1/status").read().split("SigCgt:")[1].split()[0], 16)
if not handled >> signal.SIGTERM - 1 & 1:
    os.kill(1, signal.SIGINT)
"""


def pod_template(design: Blueprint) -> Manifest:
    """Returns the template without API keys, which `with_keys` adds."""
    resolved, service = design.resolved, design.resolved.service
    config = resolved.server_config(f"http://{LOOPBACK}:{_ENGINE_PORT}", design.store.weights, ADAPTERS.path)
    files = {_SERVER_FILE: config.dump()}
    if resolved.chat_template:
        files[_CHAT_TEMPLATE_FILE] = resolved.chat_template
    if spans_nodes := service.spec.accelerator.nodes > 1:
        files[GROUP_FILE] = group_file(design)
    settings, live = _settings(list(files)), live_volume(names.fixed_child(service.metadata.name, Kind.CONFIG_MAP).name)
    both_read = [design.store.volume, *filter(None, [design.source]), settings]
    volumes = [design.store.volume, *source_volumes(design), settings, live, _RUNTIME_TMP, _ENGINE_TMP, _SHM]

    template = pod_frame(design, names.SERVER, [*volumes, *adapter_volumes(design, volumes)])
    template["metadata"]["annotations"] = without_empty(
        {
            **{_annotation(file): text for file, text in files.items()},
            "kubectl.kubernetes.io/default-container": names.ENGINE,
            names.NODES: str(service.spec.accelerator.nodes) if spans_nodes else None,
            names.RESTART: service.metadata.annotations.get(names.RESTART),
        }
    )
    prepare = [prepare_container(design)] if service.spec.storage.type == "NodeCache" else []
    fetch = with_cache_folder(design, fetch_container(design)) if keeps_cache(design) else fetch_container(design)
    template["spec"] |= {
        "terminationGracePeriodSeconds": LINGER_SECONDS + service.spec.rollout.drain_seconds + _EXIT_SECONDS,
        # Also for one replica, so that scaling changes no pod.
        "topologySpreadConstraints": [spread_over_nodes(service.metadata.name, names.SERVER)],
        "initContainers": [*prepare, fetch],
        # The runtime is first, so that it starts while the engine's image is still being pulled.
        "containers": [_runtime(design, both_read, live), _engine(design, both_read)],
    }
    if resolved.device.groups and resolved.defaults.fixed_ids:
        template["spec"]["securityContext"]["supplementalGroups"] = list(resolved.device.groups)
    if spans_nodes:
        template = as_rank(template, design, _SETTINGS_PATH)

    template = with_fetcher(over_server(template, service.spec.pod_template), design, live)
    if not resolved.defaults.pod_template.allow_privilege:
        # Left to Kubernetes' defaults, an added container could become root through a setuid file of its image.
        for field in ("initContainers", "containers"):
            template["spec"][field] = [_confined_by_default(container) for container in template["spec"][field]]
    label = template["metadata"]["labels"][names.TEMPLATE_LABEL] = short_hash(template)
    # Each template has a live config of its own, so an old pod never reads the settings of a new model.
    named(template["spec"]["containers"], names.RUNTIME)["command"].append(f"{names.LIVE_FLAG}{live.path}/{label}.json")
    return template


def server_config_of(template: Manifest) -> ServerConfig:
    return ServerConfig.model_validate_json(template["metadata"]["annotations"][_annotation(_SERVER_FILE)])


def _confined_by_default(container: Manifest) -> Manifest:
    if container["name"] == names.ENGINE:  # Its device says what it needs.
        return container
    return container | {"securityContext": confined() | container.get("securityContext", {})}


def _runtime(design: Blueprint, reads: list[Volume], live: Volume) -> Manifest:
    command = ["python", "-m", "textgen_runtime.server", f"--config={_SETTINGS_PATH}/{_SERVER_FILE}"]
    return own_container(design.resolved, names.RUNTIME, command, design.resolved.runtime_resources) | {
        **ports_and_probes(),
        "lifecycle": {"preStop": _python(_INTERRUPTS_IF_STARTING)},
        "volumeMounts": [*(volume.mount() for volume in (*reads, live)), _RUNTIME_TMP.mount(writable=True)],
    }


def _engine(design: Blueprint, reads: list[Volume]) -> Manifest:
    resolved, device, weights = design.resolved, design.resolved.device, design.store.weights
    chat_template = f"{_SETTINGS_PATH}/{_CHAT_TEMPLATE_FILE}" if resolved.chat_template else None
    command = resolved.engine.command(
        python="python3",
        weights=weights,
        port=_ENGINE_PORT,
        chat_template=chat_template,
        keeps_cache=keeps_cache(design),
    )
    mounts = [*(volume.mount() for volume in reads), _ENGINE_TMP.mount(writable=True), _SHM.mount(writable=True)]
    if keeps_cache(design):
        command, mounts = with_cache(design, command), [*mounts, cache_mount(design)]

    # Our UID is in no vendor's /etc/passwd, and PyTorch asks for a user name and a home for its caches.
    env = {"USER": "textgen", "HOME": _ENGINE_TMP.path, **command.env}
    own_env = resolved.service.spec.engine.env
    for variable in own_env:
        env.pop(variable.name, None)

    return {
        "name": names.ENGINE,
        "image": resolved.engine_image,
        "args" if device.keeps_entrypoint else "command": literal(command.argv),
        "env": [
            *({"name": name, "value": value} for name, value in zip(env, literal(env.values()), strict=True)),
            *(variable.model_dump(exclude_none=True) for variable in own_env),
        ],
        "resources": without_empty(resolved.engine_resources.model_dump()),
        "securityContext": _device_access(device) if resolved.defaults.fixed_ids else confined(),
        "startupProbe": ask_runtime("/engine/started") | fatal_probe(period=2, failures=_LONGEST_LOAD_SECONDS // 2),
        "livenessProbe": _python(_FAILS_ONLY_IF_HUNG) | fatal_probe(period=10, failures=2, timeout=_PROBE_SECONDS),
        "lifecycle": {"preStop": _python(_AWAITS_RELEASE + _INTERRUPTS_IF_STARTING)},
        "volumeMounts": mounts,
    }


def _device_access(device: Device) -> Manifest:
    security = confined()
    if device.root:  # With the runtime's usual capabilities: the drivers' files belong to other users.
        security = {"allowPrivilegeEscalation": False, "runAsNonRoot": False, "runAsUser": 0, "runAsGroup": 0}
    if device.unconfined:
        security["seccompProfile"] = {"type": "Unconfined"}
    return security


def _settings(files: list[str]) -> Volume:
    items = [{"path": file} | pod_field(f"metadata.annotations['{_annotation(file)}']") for file in files]
    return Volume(names.SETTINGS_VOLUME, _SETTINGS_PATH, {"downwardAPI": {"items": items}})


def _python(script: str) -> Manifest:
    return {"exec": {"command": ["python3", "-ISc", script]}}


def _annotation(file: str) -> str:
    return f"textgen.dev/{file}"
