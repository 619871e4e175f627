"""To accept a change of the golden files, run with UPDATE_GOLDEN=1 and read the diff."""

import os
from pathlib import Path

import pytest
import yaml

from tests.support.manifests import EVERY_FIELD, manifest, resource
from textgen_crds.engine import WORKER_ENGINES
from textgen_crds.manifest import parse
from textgen_operator.render import render
from textgen_runtime.engines.accelerators import BUILDS, DEVICES
from textgen_runtime.protocol.weights import Inspection

QWEN = {"uri": "hf://Qwen/Qwen2.5-7B-Instruct"}
INSPECTION = Inspection(revision="c0ffee", total_bytes=15 * 2**30, weight_bytes=14 * 2**30, model_type="qwen2")
GOLDEN = {
    "vllm-nvidia": manifest("qwen", model=QWEN, accelerator={"type": "nvidia"}),
    "sglang-amd": manifest("qwen", model=QWEN, accelerator={"type": "amd", "count": 2}, engine={"name": "sglang"}),
    "vllm-ascend": manifest("qwen", model=QWEN, accelerator={"type": "ascend", "arch": "a3"}),
    "shared-volume": manifest(storage={"type": "Volume", "accessMode": "ReadWriteMany"}),
    "every-field": EVERY_FIELD,
}


def pod_of(service):
    return render(service)[-1]["spec"]["template"]["spec"]


@pytest.mark.parametrize("name", GOLDEN)
def test_the_objects_are_the_golden_ones(name):
    path = Path(__file__).parent / "golden" / f"{name}.yaml"
    text = yaml.safe_dump_all(render(parse(GOLDEN[name]), INSPECTION), sort_keys=False, allow_unicode=True, width=120)
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(text)
    assert text == path.read_text()


@pytest.mark.parametrize(("engine", "kind", "arch"), [row for row in BUILDS if row[1] != "cpu"])
def test_each_row_asks_for_its_device_and_tolerates_its_taint(engine, kind, arch):
    stock, count = BUILDS[engine, kind, arch].image, 1 if engine in WORKER_ENGINES else 2
    sections = {"accelerator": {"type": kind, "arch": arch, "count": count}}
    pod = pod_of(resource(engine={"name": engine, "image": None if stock else "own"}, **sections))
    device, container = DEVICES[kind, arch].resource, pod["containers"][1]
    assert container["image"] == (stock or "own")
    assert container["resources"]["requests"][device] == container["resources"]["limits"][device] == str(count)
    assert [toleration["key"] for toleration in pod["tolerations"]] == [device]


def test_credentials_and_keys_each_reach_one_container():
    pod = pod_of(parse(EVERY_FIELD))
    containers = pod["initContainers"] + pod["containers"]
    assert [each["name"] for each in containers if "envFrom" in each] == ["fetch"]
    assert [each["name"] for each in containers if "api-keys" in str(each["volumeMounts"])] == ["runtime"]


def test_the_kubelet_expands_nothing_in_users_arguments():
    pod = pod_of(resource(model={"revision": "$(HF_TOKEN)"}, engine={"extraArgs": ["--x=$(HOME)"]}))
    assert pod["containers"][1]["command"][-1] == "--x=$$(HOME)"
    assert "--revision=$$(HF_TOKEN)" in pod["initContainers"][0]["command"]


def test_the_longest_name_fits_every_child():
    children = render(resource("a" * 40, routing={}))
    assert max(len(each["metadata"]["name"]) for each in children) + len("999") <= 63
