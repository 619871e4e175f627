import json

import pytest
import yaml

from testbed.hub import Hub
from tests.support.manifests import CHECKOUT, manifest
from textgen_cli import main, planning
from textgen_cli.console import UserError
from textgen_crds.manifest import load_all

GATEWAY = yaml.safe_load((CHECKOUT / "examples/gateway.yaml").read_text())
EXPOSED = GATEWAY | {"spec": {"service": {"type": "LoadBalancer"}}}
KEYS = {"apiKeysSecretRef": {"name": "keys"}}


@pytest.fixture
def file(tmp_path):
    def write(*documents):
        (path := tmp_path / "all.yaml").write_text(yaml.safe_dump_all(documents))
        return path

    return write


def test_render_prints_them_all_and_the_gateways_table(file, capsys):
    main.render(file(EXPOSED, manifest("chat", auth=KEYS, service={"port": 8080}), manifest("bare")))
    objects = {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(capsys.readouterr().out)}
    assert [name for kind, name in objects if kind == "Deployment"] == ["chat", "bare", "models-textgen-gateway"]
    (entry,) = json.loads(objects["ConfigMap", "models-textgen-gateway"]["data"]["gateway.json"])["services"]
    assert (entry["host"], entry["port"], entry["models"]) == ("chat.default.svc", 8080, ["chat"])


def test_a_selector_picks_the_services_of_the_file_by_their_labels(file, capsys):
    chosen = manifest("chat") | {"metadata": {"name": "chat", "labels": {"team": "a"}}}
    main.render(file(GATEWAY | {"spec": {"selector": {"matchLabels": {"team": "a"}}}}, chosen, manifest("other")))
    data = (each.get("data", {}) for each in yaml.safe_load_all(capsys.readouterr().out))
    (table,) = (json.loads(each["gateway.json"]) for each in data if "gateway.json" in each)
    assert [each["name"] for each in table["services"]] == ["chat"]


@pytest.mark.parametrize(
    ("documents", "said"),
    [
        ([GATEWAY | {"spec": {"replica": 1}}, manifest()], "TextGenGateway models: spec.replica: .*replicas"),
        ([GATEWAY, manifest(replicas=-1)], "TextGenService smol: spec.replicas"),
        ([manifest(), manifest("bare", service={"type": "NodePort"})], "^bare: .*auth"),
        ([GATEWAY, manifest("models")], "2 documents are named models"),
    ],
)
def test_a_mistake_is_told_with_its_resource(file, documents, said):
    with pytest.raises(UserError, match=said):
        main.render(file(*documents))


def test_plan_says_which_names_the_gateway_would_leave_out(file, weights, capsys):
    with Hub(host="127.0.0.1") as hub:
        hub.add("org/name", weights)
        model = {"uri": "hf://org/name", "endpoint": hub.endpoint, "servedName": "chat"}
        first, second = (manifest(name, model=model) for name in ("first", "second"))
        assert planning.plan(load_all(file(GATEWAY, first)), as_json=False) == 0
        assert capsys.readouterr().out.endswith("\n\n# TextGenGateway models\nServed      chat, by first\n")
        assert planning.plan(load_all(file(GATEWAY, first, second)), as_json=True) == 1
    *services, gateway = json.loads("[" + capsys.readouterr().out.replace("\n}\n{", "},{") + "]")
    assert [each["service"] for each in services] == ["first", "second"]
    assert [each["state"] for each in gateway["models"]] == ["Served", "Conflict"]
