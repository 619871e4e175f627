"""`python -m textgen_crds.generate` writes each resource's CRD, the chart's copy of it and its reference page."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml
from pydantic import BaseModel

from textgen_crds import gateway
from textgen_crds.schema import Schema, structural_schema
from textgen_crds.service import GROUP, NAME_LENGTH, NAME_PATTERN, PLURAL, VERSION, TextGenService

_CHECKOUT = Path(__file__).parents[2]
_NOTICE = "Generated from crds/textgen_crds by `python -m textgen_crds.generate`. Do not edit."


class _Resource(NamedTuple):
    model: type[BaseModel]
    plural: str
    short_name: str
    columns: list[Schema]
    """Those of `kubectl get` that are particular to it."""
    chart_file: str
    page: str
    example: str
    """The manifest in examples/ with which its page opens."""

    @property
    def kind(self) -> str:
        return self.model.__name__


def _column(name: str, path: str, *, wide: bool = False) -> Schema:
    return {"name": name, "type": "string", "jsonPath": path} | ({"priority": 1} if wide else {})


_RESOURCES = (
    _Resource(
        TextGenService,
        PLURAL,
        "tgs",
        [
            _column("Model", ".spec.model.uri"),
            _column("Accelerator", ".spec.accelerator.type", wide=True),
            _column("Image", ".status.resolved.engineImage", wide=True),
            _column("URL", ".status.url", wide=True),
        ],
        "crd.yaml",
        "resource.md",
        "vllm-cpu.yaml",
    ),
    _Resource(
        gateway.TextGenGateway,
        gateway.PLURAL,
        "tgg",
        [_column("Models", ".status.served"), _column("URL", ".status.url")],
        "gateway-crd.yaml",
        "gateway-resource.md",
        "gateway.yaml",
    ),
)


def generated_files() -> dict[Path, str]:
    """The text of each generated file, by its path in the checkout."""
    files = {}
    for resource in _RESOURCES:
        crd = f"# {_NOTICE}\n{_yaml(_crd(resource))}"
        files[Path(f"crds/{resource.plural}.{GROUP}.yaml")] = crd
        files[Path("charts/textgen-operator/files", resource.chart_file)] = crd
        files[Path("docs", resource.page)] = _reference(resource)
    return files


def _crd(resource: _Resource) -> Schema:
    root = structural_schema(resource.model)
    spec = root["properties"]["spec"]
    replicas = spec["properties"]["replicas"]["default"]
    _describe_defaults(root)
    name = {"type": "string", "pattern": NAME_PATTERN, "maxLength": NAME_LENGTH}
    root["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object", "properties": {"name": name}},
    }
    root["required"] = ["spec"]
    if not resource.model.model_fields["spec"].is_required():
        spec["default"] = {}
    spec["properties"]["replicas"]["default"] = replicas  # /scale needs a stored value.
    # Flux and Helm take a resource with no status for a healthy one, and wait for one whose status is behind.
    root["properties"]["status"]["default"] = {"observedGeneration": -1}
    scale = {
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.selector",
    }
    columns = [
        _column("Phase", ".status.phase"),
        _column("Ready", ".status.ready"),
        *resource.columns,
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        _column("Message", ".status.message"),
    ]
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}, "scale": scale},
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": root},
    }
    names = {
        "kind": resource.kind,
        "plural": resource.plural,
        "singular": resource.kind.lower(),
        "shortNames": [resource.short_name],
        "categories": ["all"],
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{resource.plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": names,
            "versions": [version],
        },
    }


def _describe_defaults(node: Schema) -> None:
    for child in node.get("items", node).get("properties", {}).values():
        if "default" in child:
            child["description"] = f"{child.get('description', '')} Default: {_literal(child.pop('default'))}."
        _describe_defaults(child)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _yaml(document: Schema) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=120)


def _reference(resource: _Resource) -> str:
    root, kind, short = structural_schema(resource.model), resource.kind, resource.short_name
    parts = root["properties"]
    spec = parts["spec"]
    sections = {name: node for name, node in spec["properties"].items() if "properties" in node.get("items", node)}
    lines = [
        f"<!-- {_NOTICE} -->",
        f"# The {kind} resource",
        "",
        f"Start from this manifest, and add the fields below. `kubectl explain {short}` gives the same descriptions.",
        "",
        f"```yaml\n{(_CHECKOUT / 'examples' / resource.example).read_text(encoding='utf-8')}```",
        "",
        f"A name is at most {NAME_LENGTH} lower-case letters, digits and hyphens, and begins with a letter.",
        "",
        root["description"],
        "",
        *_section("spec", spec, nested=False),
    ]
    for name, node in sections.items():
        lines += _section(f"spec.{name}", node.get("items", node), nested=True)
    lines += _section("status", parts["status"], nested=True)
    return "\n".join(lines)


def _section(title: str, node: Schema, *, nested: bool) -> list[str]:
    table = ["| Field | Type | Default | Meaning |", "|---|---|---|---|", *_rows(node, "", nested=nested)]
    rules = [f"- {rule['message']}" for rule in node.get("x-kubernetes-validations", [])]
    return [f"## {title}", "", node["description"], "", *table, "", *(["Rules:", "", *rules, ""] if rules else [])]


def _rows(node: Schema, prefix: str, *, nested: bool) -> Iterator[str]:
    for name, child in node.get("properties", {}).items():
        default = f"`{_literal(child['default'])}`" if "default" in child else ""
        required = "required" if name in node.get("required", []) else default
        meaning = child["description"].replace("<", "&lt;")
        yield f"| `{prefix}{name}` | {_type(child)} | {required} | {meaning} |"
        if nested:
            step = f"{name}[]." if "items" in child else f"{name}."
            yield from _rows(child.get("items", child), prefix + step, nested=True)


def _type(node: Schema) -> str:
    if "enum" in node:
        return ", ".join(f"`{value}`" for value in node["enum"])
    if "items" in node:
        return "list" if "properties" in node["items"] else f"list of {_type(node['items'])}"
    if "additionalProperties" in node:
        return "map"
    words = [node.get("type", "integer or string")]
    if "minimum" in node:
        words.append(f"{'>' if node.get('exclusiveMinimum') else '≥'} {node['minimum']}")
    if "maximum" in node:
        words.append(f"≤ {node['maximum']}")
    return ", ".join(words)


def _literal(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def main() -> None:
    for path, text in generated_files().items():
        (_CHECKOUT / path).parent.mkdir(parents=True, exist_ok=True)
        (_CHECKOUT / path).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
