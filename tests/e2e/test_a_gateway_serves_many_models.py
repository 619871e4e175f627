import contextlib
import json

import openai
import pytest
import yaml

from testbed.kube import condition, eventually
from tests.support import light
from tests.support.manifests import CHECKOUT
from tests.support.pooling_engine import vector_of

RED, BLUE = "key-of-team-red", "key-of-team-blue"
HELLO = [{"role": "user", "content": "Hello"}]
EXAMPLE = yaml.safe_load((CHECKOUT / "examples/gateway.yaml").read_text())
CRD = CHECKOUT / "crds/textgengateways.textgen.dev.yaml"


def keys(secret):
    return {"apiKeysSecretRef": {"name": secret}}


def add(space, hub, name, **sections):
    space.apply(light.service(hub, name=name, runtime={"resources": light.SMALL}, **sections))


def apply_gateway(space, **spec):
    space.apply(EXAMPLE | {"spec": EXAMPLE["spec"] | {"replicas": 1, "resources": light.SMALL} | spec})


def settled(space, *models):
    """The gateway's status, once every pod has a table with just these models, each as (name, service, state)."""

    def holds(gateway):
        status = gateway.get("status", {})
        is_seen = status.get("observedGeneration") == gateway["metadata"]["generation"]
        listed = [(each["name"], each["service"], each["state"]) for each in status.get("models", [])]
        return is_seen and condition(status, "Ready")["status"] == "True" and sorted(listed) == sorted(models)

    return eventually(lambda: space.get("textgengateways", "models"), holds)["status"]


def served(*names):
    return [(name, name, "Served") for name in names]


def listed(client):
    with contextlib.suppress(openai.APIStatusError):  # No service has answered the gateway in time.
        return [model.id for model in client.models.list()]
    return []


def refusal(client, model):
    """Returns the error, once the services have told the gateway in time what they make of the key."""

    def ask():
        with pytest.raises(openai.APIStatusError) as raised:
            client.chat.completions.create(model=model, messages=HELLO)
        return raised.value

    return eventually(ask, lambda error: error.status_code != 503)


def pods(space):
    return {pod["metadata"]["uid"] for pod in space.select("pods", "textgen.dev/component=gateway")}


def test_two_teams_share_one_endpoint(space, hub, tmp_path):
    hub.add("org/embedder", light.write_model(tmp_path, architectures=["BertModel"], model_type="bert"))
    space.apply(light.engine_config_map())
    space.set_secret("red", red=RED)
    space.set_secret("both", red=RED, blue=BLUE)
    apply_gateway(space)
    add(space, hub, "chat", auth=keys("red"), generation={"presets": [{"name": "brief", "maxTokens": 2}]})
    add(space, hub, "sleepy", auth=keys("red"), autoscaling={"zeroAfterSeconds": 1}, routing={"replicas": 1})
    add(space, hub, "embedder", auth=keys("both"), model={"uri": "hf://org/embedder"})
    space.wait_for("sleepy", "Idle")
    eventually(lambda: space.pods("sleepy"), [].__eq__)
    status, first_pods = settled(space, *served("chat", "embedder", "sleepy")), pods(space)
    assert (status["phase"], status["served"]) == ("Ready", "3/3")

    with space.api_url("models") as url, openai.OpenAI(base_url=url, api_key=RED, max_retries=0) as red:
        blue, stranger = red.copy(api_key=BLUE), red.copy(api_key="wrong")
        eventually(lambda: listed(red), ["chat", "chat@brief", "embedder", "sleepy"].__eq__)
        assert eventually(lambda: listed(blue)) == ["embedder"]
        for model in ("chat", "sleepy"):
            hidden = refusal(blue, model)
            assert (hidden.status_code, refusal(stranger, model).status_code) == (404, 401)
            assert str(hidden).endswith("for this API key: choose one of embedder")
        assert red.chat.completions.create(model="chat@brief", messages=HELLO).usage.completion_tokens == 2
        assert red.responses.create(model="chat@brief", input="Hello").output_text == " word word"
        for team in (red, blue):
            assert team.embeddings.create(model="embedder", input="abc").data[0].embedding == vector_of("abc")
        assert (space.status("sleepy")["phase"], space.pods("sleepy")) == ("Idle", [])

        chunks = red.chat.completions.create(model="sleepy", messages=HELLO, max_tokens=3, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == " word" * 3

        add(space, hub, "rival", model={"servedName": "chat"}, replicas=0)
        add(space, hub, "bare", replicas=0)
        space.kubectl("delete", "tgs", "embedder", "--wait=false")
        apply_gateway(space, service={"type": "NodePort"})
        left_out = [("bare", "bare", "Withheld"), ("chat", "rival", "Conflict")]
        status = settled(space, *served("chat", "sleepy"), *left_out)
        assert (status["phase"], condition(status, "ModelsAccepted")["status"]) == ("Degraded", "False")
        assert space.get("services", "models")["spec"]["type"] == "NodePort"
        table = json.loads(space.get("configmaps", "models-textgen-gateway")["data"]["gateway.json"])
        assert [each["name"] for each in table["services"]] == ["chat", "sleepy"]
        assert listed(red) == ["chat", "chat@brief", "sleepy"]
        assert red.chat.completions.create(model="chat@brief", messages=HELLO).usage.completion_tokens == 2
    assert pods(space) == first_pods

    space.kubectl("delete", "tgg", "models")
    eventually(lambda: space.get("services", "models"), lambda left: not left)


@pytest.mark.matrix
@pytest.mark.alone
def test_the_operator_does_without_the_gateways_crd_until_it_comes(test_cluster, space, hub, operator):
    try:
        with operator.killed():
            space.kubectl("delete", "--filename", CRD)
        add(space, hub, "off", replicas=0)
        space.wait_for("off", "ScaledToZero")
        assert "no TextGenGateway CRD" in operator.log()
    finally:
        space.kubectl("apply", "--server-side", "--filename", CRD)
    eventually(lambda: space.try_kubectl("get", "textgengateways").returncode == 0)
    apply_gateway(space)
    settled(space, ("off", "off", "Unavailable"))
    (pod,) = operator.pods()
    assert pod["status"]["containerStatuses"][0]["restartCount"] == 0
