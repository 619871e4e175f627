"""The manual's own commands and examples. Those of `docker` are not run: the test cluster loads the image itself."""

import shlex
import subprocess

import httpx
import pytest

from testbed.kube import eventually
from tests.support.manifests import CHECKOUT
from tests.support.manual import commands, snippets

PAGE = "docs/install.md"
NO_OBJECTS = ("values.yaml", "httproute.yaml")  # of a plain cluster; the route has a test of its own
EXAMPLES = [path for path in sorted(CHECKOUT.glob("examples/**/*.yaml")) if path.name not in NO_OBJECTS]


def argv(cluster, command):
    program, *arguments = shlex.split(command.replace("registry.example/textgen", "textgen"))
    return getattr(cluster.target, program)(*arguments)


def run(cluster, command):
    done = subprocess.run(argv(cluster, command), cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout


def answer():
    body = {"prompt": "Is the sea salty?", "guided_choice": ["yes", "no"]}
    try:
        return httpx.post("http://localhost:8000/v1/text-generation", json=body, timeout=120).json()["text"]
    except httpx.ConnectError:
        return None


@pytest.mark.before_the_shared_operator
@pytest.mark.alone
def test_install_serve_and_uninstall(test_cluster):
    cluster = test_cluster
    if "textgen-operator" in run(cluster, "helm list --all-namespaces"):
        pytest.skip("the chart is already installed, as `make demo` leaves it")
    steps = {each: commands(PAGE, each)[0] for each in ("helm install", "kubectl apply", "kubectl wait")}
    assert steps == {each: commands("README.md", each)[0] for each in steps}
    try:
        run(cluster, f"{steps['helm install']} --take-ownership --values={cluster.target.values}")
        run(cluster, steps["kubectl apply"])
        run(cluster, steps["kubectl wait"])
        run(cluster, "helm uninstall textgen --namespace textgen --wait")  # and the model goes on serving
        with subprocess.Popen(argv(cluster, commands(PAGE, "kubectl port-forward")[0])) as forward:
            try:
                assert eventually(answer) in ("yes", "no")
            finally:
                forward.terminate()
    finally:
        run(cluster, "helm uninstall textgen --namespace textgen --ignore-not-found")
        run(cluster, f"{commands(PAGE, 'kubectl delete crd')[0]} --ignore-not-found")


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_the_api_server_accepts_an_example(space, path):
    space.kubectl("apply", "--dry-run=server", "--warnings-as-errors", f"--filename={path}")


def test_the_api_server_accepts_the_readmes_manifest(space, tmp_path):
    (tmp_path / "qwen.yaml").write_text(*snippets("README.md", "yaml"))
    space.kubectl("apply", "--dry-run=server", f"--filename={tmp_path}")


def test_the_chart_takes_the_air_gapped_values(cluster):
    rendered = run(cluster, "helm template textgen charts/textgen-operator --values=examples/air-gapped/values.yaml")
    assert "registry.internal.example/textgen:" in rendered
