import itertools
import json
import re

import jsonschema
import openai
import pytest

from testbed.kube import condition, eventually

LABELS = ["正面", "负面", "中性"]
CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Rome"]}, "rank": {"type": "integer", "minimum": 1, "maximum": 9}},
    "required": ["city", "rank"],
    "additionalProperties": False,
}


def ask(client, prompt, **options):
    return client.chat.completions.create(model="smol", messages=[{"role": "user", "content": prompt}], **options)


def test_a_pod_that_is_warming_says_so_and_is_no_ready_endpoint(space, serve):
    def readiness():
        slices = space.select("endpointslices", "kubernetes.io/service-name=smol")
        return [endpoint["conditions"]["ready"] for each in slices for endpoint in each.get("endpoints") or []]

    serve(space, engine={"extraArgs": ["--never-finishing"]})
    assert space.wait_for("smol", "Warming")["phase"] == "Warming"
    space.wait_for_events("smol", "Warming")
    assert eventually(readiness) == [False]


def test_the_service_has_no_ready_endpoint_before_warmup_ends(model):
    assert [False] in [ready for _, ready, _ in model.startup]
    assert {state for _, ready, state in model.startup if any(ready)} == {"Ready"}


def test_the_phases_pass_in_order(model):
    phases = [phase for phase, _ in itertools.groupby(phase for phase, _, _ in model.startup if phase)]
    # A fetch from a hub on the same machine can pass between two looks, and so can a warmup.
    brief = {"Fetching", "Warming"} - set(phases)
    assert phases == [each for each in ("Pending", "Fetching", "Starting", "Warming", "Ready") if each not in brief]
    model.space.wait_for_events(model.name, "Inspecting", "LoadingModel", "Serving")


def test_status_says_what_serves(model):
    status = model.space.status(model.name)
    holding = {each["type"] for each in status["conditions"] if each["status"] == "True"}
    assert holding - {"Fits"} == {"WeightsReady", "Available", "Ready"}
    assert condition(status, "Ready")["observedGeneration"] == status["observedGeneration"]
    assert status["url"] == f"http://smol.{model.space.name}.svc/v1"
    assert re.fullmatch("[0-9a-f]{40}", status["resolved"]["revision"])
    assert re.search(r"smol +Ready +1/1 +hf://HuggingFaceTB", model.space.kubectl("get", "tgs"))


def test_the_model_is_listed(client):
    assert "smol" in [model.id for model in client.models.list()]


def test_an_answer_streams(client):
    chunks = list(ask(client, "Tell me about the sea.", stream=True, max_tokens=24, temperature=0))
    assert len([chunk for chunk in chunks if chunk.choices and chunk.choices[0].delta.content]) > 1
    assert [chunk for chunk in chunks if chunk.choices][-1].choices[0].finish_reason in ("stop", "length")


def test_a_choice_is_one_of_the_list(client):
    (choice,) = ask(client, "这家店很好。", extra_body={"guided_choice": LABELS}).choices
    assert choice.finish_reason == "stop"
    assert choice.message.content in LABELS


def test_json_satisfies_its_schema(client):
    response_format = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}
    (choice,) = ask(client, "Name a city, as JSON.", response_format=response_format, max_tokens=200).choices
    assert choice.finish_reason == "stop"
    jsonschema.validate(json.loads(choice.message.content), CITY)


def test_a_wrong_key_gets_no_answer(client):
    with pytest.raises(openai.AuthenticationError):
        ask(client.with_options(api_key="wrong"), "Hello", max_tokens=1)
