"""The preflight Job: a pod template with its devices taken out, and with commands that end at once.

It shows that the namespace admits such a pod, that each image pulls, that the Secrets it names exist, that the engine's
image holds the engine, and that the source still gives the pinned weights to these credentials.
"""

from textgen_crds.service import Metadata
from textgen_operator.children.common import without_empty
from textgen_operator.children.derived_pod import job_metadata, without_disk
from textgen_operator.children.job import Step
from textgen_operator.children.overlay import job_fields
from textgen_operator.children.placement import PORTABLE_VOLUMES, beside_servers
from textgen_operator.children.pod_parts import literal
from textgen_operator.kube import names
from textgen_operator.kube.objects import Manifest, named
from textgen_operator.observe.shape import request_of
from textgen_runtime.protocol.weights import inspect_command

# A claim or a node's folder may be out of reach where this pod lands, and mounting a claim would bind it there.
# A downwardAPI volume would describe this pod, and not a serving one.
_KEPT_VOLUMES = PORTABLE_VOLUMES - {"downwardAPI"}
_OUR_VOLUMES = {names.STORE, names.SOURCE_VOLUME, names.SETTINGS_VOLUME}
_FOR_SERVING = {
    *("args", "command", "lifecycle", "livenessProbe", "ports", "readinessProbe", "resizePolicy", "restartPolicy"),
    *("startupProbe", "volumeDevices", "workingDir"),
}
_FINDS_MODULE = """\
import importlib.util, sys
sys.exit(None if importlib.util.find_spec(sys.argv[1]) else f"No module named {sys.argv[1]!r}")
"""


def preflight_step(owner: Metadata, server: Manifest, *, asks_source: bool) -> Step:
    """`server` is the template of the serving pods."""
    given = server["spec"]
    everyone = [*given["initContainers"], *given["containers"]]
    fetch, runtime, engine = (named(everyone, name) for name in (names.FETCH, names.RUNTIME, names.ENGINE))
    # Credentials may lie on a volume of any kind, which the other Jobs mount too.
    for_source = {mount["name"] for mount in fetch["volumeMounts"]} if asks_source else set()
    volumes = [
        volume
        for volume in given["volumes"]
        if volume["name"] not in _OUR_VOLUMES and (volume.keys() <= _KEPT_VOLUMES or volume["name"] in for_source)
    ]
    kept = {volume["name"] for volume in volumes}

    def brief(container: Manifest, command: list[str]) -> Manifest:
        return {key: value for key, value in container.items() if key not in _FOR_SERVING} | {
            "command": command,
            "resources": without_disk(fetch["resources"]),
            "volumeMounts": [mount for mount in container.get("volumeMounts", []) if mount["name"] in kept],
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }

    nothing = ["python", "-c", "pass"]
    ask_source = literal(inspect_command(request_of(server)))
    spec: Manifest = job_fields(given) | {
        "restartPolicy": "Never",
        "volumes": volumes,
        # As init containers, ours do not add up their requests.
        "initContainers": [brief(fetch, ask_source if asks_source else nothing), brief(runtime, nothing)],
        # A user's image may lack `true`. It has been pulled all the same.
        "containers": [
            brief(engine, _find_engine(engine, kept | _OUR_VOLUMES)),
            *(brief(each, ["true"]) for each in everyone if each["name"] not in names.OWN_CONTAINERS),
        ],
    }
    spec["affinity"] = spec.get("affinity", {}) | beside_servers(owner)
    template = {"metadata": job_metadata(owner, server["metadata"], names.PREFLIGHT), "spec": without_empty(spec)}
    return Step(owner, names.PREFLIGHT, template, reports=False)


def _find_engine(engine: Manifest, mounted: set[str]) -> list[str]:
    """Returns a command that fails if the image lacks the engine, unless an entrypoint or a volume may bring it."""
    if "command" not in engine or any(mount["name"] not in mounted for mount in engine["volumeMounts"]):
        return ["python3", "-c", "pass"]
    module: str = engine["command"][engine["command"].index("-m") + 1]
    return ["python3", "-c", _FINDS_MODULE, module.partition(".")[0]]
