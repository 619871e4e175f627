"""Marked as packaging, since Helm is downloaded on first use."""

import itertools
import json
import re
import shutil
import subprocess
from typing import get_args

import pytest
import yaml

from testbed import programs, released
from tests.support.manifests import CHECKOUT, resource
from textgen_crds.status import Phase
from textgen_operator.render import render
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.engines.accelerators import BUILDS
from textgen_runtime.http.errors import Code

pytestmark = pytest.mark.packaging

CHART = CHECKOUT / "charts/textgen-operator"
OPENSHIFT = {"options": ["--api-versions=security.openshift.io/v1"]}


def template(chart=CHART, options=(), **values):
    command = [programs.clients() / "helm", "template", "textgen", chart, "--values=-", *options]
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


def test_the_crds_are_the_generated_ones_and_survive_an_uninstall():
    crds = rendered("CustomResourceDefinition")
    assert [crd["metadata"]["annotations"] for crd in crds] == [{"helm.sh/resource-policy": "keep"}] * 2
    generated = {path.stem: yaml.safe_load(path.read_text())["spec"] for path in CHECKOUT.glob("crds/*.yaml")}
    assert {crd["metadata"]["name"]: crd["spec"] for crd in crds} == generated
    assert rendered("CustomResourceDefinition", crd={"install": False}) == []


def test_a_mirror_and_pull_secrets_reach_every_pod():
    values = {"registryMirror": "mirror.example/all", "imagePullSecrets": ["pull"]}
    service = resource(accelerator={"type": "ascend"}, storage={"type": "Volume", "accessMode": "ReadWriteMany"})
    objects = rendered("Deployment", **values) + render(service, None, defaults(**values))
    pods = [each["spec"]["template"]["spec"] for each in objects if each["kind"] in ("Deployment", "Job")]
    assert [pod["imagePullSecrets"] for pod in pods] == [[{"name": "pull"}]] * 4
    assert {each["image"] for pod in pods for each in pod["containers"] + pod.get("initContainers", [])} == {
        "mirror.example/all/textgen:0.2.0",
        BUILDS["vllm", "ascend", "910b"].image.replace("quay.io", "mirror.example/all"),
    }
    own_registry = {"repository": "own.example/textgen"}
    assert defaults(image=own_registry, **values).runtime_image == "own.example/textgen:0.2.0"


def operator_pod(**values):
    (deployment,) = rendered("Deployment", **values)
    return deployment["spec"]["template"]["spec"]


def test_it_is_a_subchart_that_takes_its_parents_globals_and_condition(tmp_path):
    dependency = {"name": "textgen-operator", "version": "*", "condition": "textgen-operator.enabled"}
    parent = {"apiVersion": "v2", "name": "textgen", "version": "9.9.9", "dependencies": [dependency]}
    shutil.copytree(CHART, tmp_path / "charts/textgen-operator")
    (tmp_path / "Chart.yaml").write_text(json.dumps(parent))
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates/_helpers.tpl").write_text('{{- define "textgen.name" }}the-parents{{ end }}')
    shared = {"imageRegistry": "mirror.example", "imagePullSecrets": [{"name": "all"}, "own"], "unrelated": 1}
    values = {"global": shared, "textgen-operator": {"enabled": True, "imagePullSecrets": [{"name": "own"}]}}

    pod = operator_pod(chart=tmp_path, **values)
    assert (pod["serviceAccountName"], pod["imagePullSecrets"]) == (
        "textgen-operator",
        [{"name": "own"}, {"name": "all"}],
    )
    told = defaults(chart=tmp_path, **values)
    assert (told.runtime_image, told.image_pull_secrets) == ("mirror.example/textgen:0.2.0", ["own", "all"])
    assert rendered("Deployment", chart=tmp_path, **{"textgen-operator": {"enabled": False}}) == []


def test_the_usual_values_reach_the_operators_pod():
    passed_on = {
        "priorityClassName": "high",
        "nodeSelector": {"pool": "system"},
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}},
    }
    (deployment,) = rendered(
        "Deployment",
        **passed_on,
        replicaCount=2,
        podLabels={"team": "007", "app.kubernetes.io/name": "other"},
        podAnnotations={"note": "{{ as: written }}"},
        podSecurityContext={"runAsUser": 1000770000, "runAsGroup": 0},
        securityContext={"readOnlyRootFilesystem": False},
        topologySpreadConstraints=[{"topologyKey": "zone"}],
        extraEnv=[{"name": "TZ", "value": "UTC"}],
    )
    spec, metadata, pod = deployment["spec"], *map(deployment["spec"]["template"].get, ("metadata", "spec"))
    (container,) = pod["containers"]
    assert passed_on.items() <= pod.items()
    assert (spec["replicas"], metadata["annotations"]["note"]) == (2, "{{ as: written }}")
    assert (spec["selector"]["matchLabels"] | {"team": "007"}).items() <= metadata["labels"].items()
    assert {"runAsUser": 1000770000, "runAsGroup": 0, "runAsNonRoot": True}.items() <= pod["securityContext"].items()
    assert container["securityContext"]["readOnlyRootFilesystem"] is False
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert pod["topologySpreadConstraints"] == [{"topologyKey": "zone", "labelSelector": spec["selector"]}]
    assert container["env"][-1] == {"name": "TZ", "value": "UTC"}
    assert [len(rendered("PodDisruptionBudget", replicaCount=count)) for count in (1, 2)] == [0, 1]


def test_common_labels_are_on_every_object():
    everything = {"monitoring": dict.fromkeys(("podMonitors", "alerts", "dashboard"), True), "replicaCount": 2}
    result = template(commonLabels={"team": "007"}, networkPolicy={"enabled": True}, **everything)
    assert {each["metadata"]["labels"]["team"] for each in yaml.safe_load_all(result.stdout)} == {"007"}


def test_a_digest_pins_the_operator_and_our_containers_in_each_pod():
    digest = "sha256:" + "0" * 64
    (container,) = operator_pod(image={"digest": digest})["containers"]
    assert container["image"] == defaults(image={"digest": digest}).runtime_image == f"textgen:0.2.0@{digest}"


@pytest.mark.parametrize(
    ("values", "fixed"),
    [({}, True), (OPENSHIFT, False), ({"fixedIds": False}, False), (OPENSHIFT | {"fixedIds": True}, True)],
)
def test_ids_are_fixed_except_on_openshift_or_as_the_value_says(values, fixed):
    security = operator_pod(**values)["securityContext"]
    assert (defaults(**values).fixed_ids, "runAsUser" in security, "runAsGroup" in security) == (fixed,) * 3


def test_an_upgrade_that_reuses_the_last_releases_values_gets_the_new_defaults(tmp_path):
    chart = shutil.copytree(CHART, tmp_path / "chart")
    shutil.copy(released.checkout() / "charts/textgen-operator/values.yaml", chart)
    assert (operator_pod(chart=chart), defaults(chart=chart)) == (operator_pod(), defaults())
    assert rendered("Deployment", chart=chart)[0]["spec"]["replicas"] == 1


def test_an_operator_for_some_namespaces_has_no_cluster_wide_right():
    _election, *bindings = rendered("RoleBinding", namespaces=["a", "b"])
    assert [each["metadata"]["namespace"] for each in bindings] == ["a", "b"]
    assert rendered("ClusterRoleBinding", namespaces=["a", "b"]) == []


def test_the_network_policy_lets_the_operator_and_the_scraper_reach_the_admin_port():
    scraper = {"podSelector": {"matchLabels": {"app": "prometheus"}}}
    objects = render(resource(), None, defaults(networkPolicy={"enabled": True, "metricsFrom": [scraper]}))
    ((api, admin),) = [each["spec"]["ingress"] for each in objects if each["kind"] == "NetworkPolicy"]
    (operator,) = rendered("Deployment")
    assert "from" not in api
    assert [peer["podSelector"] for peer in admin["from"]] == [operator["spec"]["selector"], scraper["podSelector"]]


def test_the_chart_and_the_cli_agree_on_the_default_image():
    assert defaults().runtime_image == Defaults().runtime_image


def test_values_reach_the_operator_as_written():
    row = {"image": "a/b:v0.30.0", "env": {"A": '{{ $(B) }} "正"'}, "extraArgs": ["--c=<d>"]}
    assert defaults(engines={"vllm/nvidia": row}).engines["vllm/nvidia"].model_dump() == row


def test_exactly_the_engines_keys_that_no_service_can_match_get_a_warning(tmp_path):
    chart = shutil.copytree(
        CHART, tmp_path / "chart"
    )  # `helm template` leaves the notes out, so an object quotes them.
    quoting = '{kind: Notes, text: {{ include (print .Template.BasePath "/NOTES.txt") . | quote }}}'
    (chart / "templates/notes.yaml").write_text(quoting)

    def keys(engine, accelerator, arch):
        return {f"{engine}/{accelerator}", "/".join(filter(None, (engine, accelerator, arch)))}

    possible = {key for row in BUILDS for key in keys(*row)}
    spellable = {key for row in itertools.product(*map(set, zip(*BUILDS, strict=True))) for key in keys(*row)}
    (notes,) = rendered("Notes", chart=chart, engines={key: {} for key in spellable})
    warnings = dict(re.findall(r"^WARNING: engines\.(\S+) .* one of: (.*)\.$", notes["text"], re.MULTILINE))
    assert set(warnings) == spellable - possible
    assert set(warnings["vllm/nvidia/910b"].split(", ")) == {key for key in possible if key.startswith("vllm/")}


def test_the_alerts_select_codes_and_phases_that_exist():
    alerts = (CHART / "files/alerts.yaml").read_text()
    for label, known in (("code", get_args(Code)), ("phase", Phase)):
        selected = "|".join(re.findall(f'{label}=~?"(.*?)"', alerts)).split("|")
        assert set(selected) <= set(known)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"imgae": {}}, "imgae"),
        ({"image": {"digest": "latest"}}, "digest"),
        ({"imagePullSecrets": [{"nmae": "pull"}]}, "imagePullSecrets"),
        ({"global": {"imageRegistry": "https://mirror.example/"}}, "imageRegistry"),
        ({"global": {"imagePullSecrets": "pull"}}, "imagePullSecrets"),
        ({"enabled": False}, "condition"),
        ({"engines": {"vllm/gpu": {}}}, "vllm/gpu"),
        ({"engines": {"vllm/cpu": {"env": {"THREADS": 1}}}}, "THREADS"),
        ({"nodeCache": {"root": "/"}}, "root"),
        ({"hub": {"endpoint": "mirror.example"}}, "endpoint"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, named):
    result = template(**values)
    assert result.returncode != 0
    assert named in result.stderr
