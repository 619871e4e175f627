"""What a serving pod needs to keep its engine's compile cache in the store.

The cache is code that the engine runs. So each service has a folder of its own, and its engine can write to no other.
"""

from textgen_operator.children.blueprint import Blueprint
from textgen_operator.children.volumes import STORE_PATH
from textgen_operator.kube.objects import Manifest
from textgen_runtime.config.errors import SpecError
from textgen_runtime.engines.compile_cache import FOLDERS, keeping_cache
from textgen_runtime.engines.launch import Command
from textgen_runtime.protocol.pod import ADMIN_PORT
from textgen_runtime.protocol.weights import COMPILE_CACHE_VARIABLE, compile_caches, store_folder

_KEPT, _LOCAL = "/var/lib/textgen/compiled", "/tmp/compiled"


def keeps_cache(design: Blueprint) -> bool:
    """Whether the cache is kept. On a user's claim it is opt-in: another namespace may mount that, and plant code."""
    spec = design.resolved.service.spec
    obstacle = _obstacle(design)
    if spec.storage.compile_cache and obstacle:
        raise SpecError(f"spec.storage.compileCache: {obstacle}")
    if spec.storage.compile_cache is not None:
        return spec.storage.compile_cache
    return not obstacle and spec.storage.type != "Ephemeral" and not spec.storage.claim_name


def with_cache(design: Blueprint, command: Command) -> Command:
    engine, image = design.resolved.service.spec.engine.name, design.resolved.engine_image
    return keeping_cache(engine, command, image=image, local=_LOCAL, kept=_KEPT, admin_port=ADMIN_PORT)


def cache_mount(design: Blueprint) -> Manifest:
    return {"name": design.store.volume.name, "mountPath": _KEPT, "subPath": _folder(design)}


def with_cache_folder(design: Blueprint, fetch: Manifest) -> Manifest:
    """Returns the fetch container, told to make the folder. One that the kubelet made would belong to root."""
    variable = {"name": COMPILE_CACHE_VARIABLE, "value": f"{STORE_PATH}/{_folder(design)}"}
    return fetch | {"env": [*fetch.get("env", []), variable]}


def _obstacle(design: Blueprint) -> str | None:
    if (engine := design.resolved.service.spec.engine.name) not in FOLDERS:
        return f"{engine} has no compile cache to keep: leave it out"
    if design.has_old_runtime:
        return f"{design.resolved.runtime_image} is too old to make its folder: leave it out, or change runtime.image"
    return None


def _folder(design: Blueprint) -> str:
    owner, model = design.resolved.service.metadata, store_folder(design.resolved.request, design.commit)
    return str(compile_caches(model.name) / f"{owner.namespace or 'default'}.{owner.name}")
