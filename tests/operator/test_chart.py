"""Marked as packaging, since Helm is downloaded on first use."""

import json
import subprocess

import pytest
import yaml

from testbed import programs
from tests.support.manifests import CHECKOUT
from textgen_runtime.config.defaults import Defaults

pytestmark = pytest.mark.packaging


def template(**values):
    command = [programs.clients() / "helm", "template", "textgen", CHECKOUT / "charts/textgen-operator", "--values=-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def rendered(kind, **values):
    result = template(**values)
    assert result.returncode == 0, result.stderr
    return [each for each in yaml.safe_load_all(result.stdout) if each and each["kind"] == kind]


def defaults(**values):
    (deployment,) = rendered("Deployment", **values)
    return Defaults.model_validate_json(
        deployment["spec"]["template"]["metadata"]["annotations"]["textgen.dev/defaults.json"]
    )


def test_the_crd_is_the_generated_one_and_survives_an_uninstall():
    (crd,) = rendered("CustomResourceDefinition")
    assert crd["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}
    assert crd["spec"] == yaml.safe_load((CHECKOUT / "crds/textgenservices.textgen.dev.yaml").read_text())["spec"]
    assert rendered("CustomResourceDefinition", crd={"install": False}) == []


def test_the_chart_and_the_cli_agree_on_the_default_image():
    assert defaults().runtime_image == Defaults().runtime_image


def test_values_reach_the_operator_as_written():
    row = {"image": "a/b:v0.30.0", "env": {"A": '{{ $(B) }} "正"'}, "extraArgs": ["--c=<d>"]}
    assert defaults(engines={"vllm/nvidia": row}).engines["vllm/nvidia"].model_dump() == row


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"imgae": {}}, "imgae"),
        ({"engines": {"vllm/gpu": {}}}, "vllm/gpu"),
        ({"engines": {"vllm/cpu": {"env": {"THREADS": 1}}}}, "THREADS"),
        ({"hub": {"endpoint": "mirror.example"}}, "endpoint"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, named):
    result = template(**values)
    assert result.returncode != 0
    assert named in result.stderr
