import re
from pathlib import Path

import pytest
import yaml

from tests.support.manifests import CHECKOUT
from textgen_crds.generate import generated_files

FILES = generated_files()


@pytest.mark.parametrize("path", FILES, ids=str)
def test_the_file_is_what_the_models_give(path):
    assert (CHECKOUT / path).read_text() == FILES[path], "stale: run `python -m textgen_crds.generate`"


def fields(node, path):
    for name, child in node.get("items", node).get("properties", {}).items():
        yield f"{path}.{name}", child
        yield from fields(child, f"{path}.{name}")


@pytest.fixture(scope="module")
def described():
    crd = yaml.safe_load((CHECKOUT / "crds/textgenservices.textgen.dev.yaml").read_text())
    parts = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
    return dict([*fields(parts["spec"], "spec"), *fields(parts["status"], "status")])


def test_every_field_is_explained(described):
    assert "spec.generation.presets.constraint.choice" in described
    assert [path for path, node in described.items() if not node.get("description")] == []


def test_only_replicas_is_defaulted(described):
    assert [path for path, node in described.items() if "default" in node] == ["spec.replicas"]


def test_the_reference_has_a_row_for_every_field(described):
    page = FILES[Path("docs/resource.md")]
    assert [path for path in described if not re.search(rf"[`.]{path.rpartition('.')[2]}` \|", page)] == []
