"""What makes the serving pod a rank of a group. All ranks have one template, and each learns its rank from its name."""

import copy
from importlib import resources

from textgen_operator.children.blueprint import Blueprint
from textgen_operator.children.pod_parts import literal, pod_field
from textgen_operator.kube import names
from textgen_operator.kube.objects import Manifest, named
from textgen_runtime.protocol import group

GROUP_FILE = "group.json"
_GATE_PROGRAM = resources.files("textgen_runtime").joinpath("ranks/gate_program.py").read_text(encoding="utf-8")
_FIELDS = {
    group.POD_VARIABLE: "metadata.name",
    group.ADDRESS_VARIABLE: "status.podIP",
    group.LEADER_VARIABLE: f"metadata.annotations['{names.LEADER}']",
}


def group_file(design: Blueprint) -> str:
    spec = design.resolved.service.spec
    return group.GroupConfig(nodes=spec.accelerator.nodes, degrees=spec.degrees).model_dump_json()


def as_rank(template: Manifest, design: Blueprint, settings_path: str) -> Manifest:
    """Returns the template with the ranks' program as its runtime, and its engine behind that program's gate."""
    template = copy.deepcopy(template)
    runtime, engine = (named(template["spec"]["containers"], name) for name in (names.RUNTIME, names.ENGINE))

    command = runtime["command"]
    command[command.index("-m") + 1] = "textgen_runtime.ranks"
    command.append(f"--group={settings_path}/{GROUP_FILE}")
    identity = [{"name": name, "valueFrom": pod_field(path)} for name, path in _FIELDS.items()]
    runtime["env"] = runtime.get("env", []) + identity

    gate = literal(["python3", "-Sc", _GATE_PROGRAM, str(group.GATE_PORT), str(group.EXIT_WITH_GROUP)])
    field = "command" if "command" in engine else "args"
    engine[field] = gate + engine[field]
    return template
