import json
import uuid

import openai
import pytest

from testbed.kube import condition, eventually

# The kubelet alone would take a minute or more.
SECONDS = 45


@pytest.fixture(autouse=True)
def nothing_restarts(model):
    before = model.space.lives(model.name)
    yield
    assert model.space.lives(model.name) == before


def answer(client, model="smol", **options):
    reply = client.chat.completions.create(model=model, messages=[{"role": "user", "content": "Hi"}], **options)
    return reply.choices[0].message.content


def gets_in(client, key):
    try:
        client.with_options(api_key=key).models.list()
    except openai.AuthenticationError:
        return False
    return True


def set_preset(model, constraint):
    model.space.patch(model.name, generation={"presets": [{"name": "word", "constraint": constraint}]})


def test_a_preset_is_in_use_within_seconds(model, client):
    for word in ("first $(HOME)", "第二"):
        set_preset(model, {"choice": [word]})
        model.space.wait_for(model.name, "Serving", within=SECONDS)
        assert answer(client, "smol@word") == word


def test_a_broken_preset_is_reported_and_the_last_good_one_stays(model, client):
    set_preset(model, {"choice": ["good"]})
    model.space.wait_for(model.name, "Serving", within=SECONDS)
    try:
        set_preset(model, {"regex": "(unclosed"})
        status = model.space.wait_for(model.name, "ConfigRejected", within=SECONDS)
        assert status["phase"] == "Degraded"
        assert "word" in status["message"]
        assert answer(client, "smol@word") == "good"
    finally:
        model.space.patch(model.name, generation=None)


def test_a_token_limit_that_the_context_cannot_hold_is_refused(model, client):
    try:
        model.space.patch(model.name, generation={"defaults": {"maxTokens": 100_000}})
        status = model.space.wait_for(model.name, "ConfigRejected")
        assert "generation.defaults.maxTokens does not fit" in status["message"]
        assert answer(client, extra_body={"guided_choice": ["fine"]}) == "fine"
    finally:
        model.space.patch(model.name, generation=None)


def test_a_rotated_key_works_within_seconds_and_the_old_one_stops(model, client):
    old, model.key = model.key, uuid.uuid4().hex
    model.space.set_secret("keys", rotated=model.key)
    eventually(lambda: gets_in(client, model.key), within=SECONDS)
    assert not gets_in(client, old)


def test_a_key_is_revoked_within_seconds_on_request(model, client):
    model.space.set_secret("keys", kept=model.key, leaked="leaked-key")
    eventually(lambda: gets_in(client, "leaked-key"), within=SECONDS)

    model.space.set_secret("keys", kept=model.key)
    model.space.kubectl("annotate", "tgs", model.name, "--overwrite", f"textgen.dev/reload={uuid.uuid4()}")
    eventually(lambda: not gets_in(client, "leaked-key"), within=SECONDS)
    assert gets_in(client, model.key)


def test_a_change_to_a_model_that_does_not_exist_leaves_the_old_one_serving(model, client):
    uri = model.space.get("textgenservices", model.name)["spec"]["model"]["uri"]
    try:
        model.space.patch(model.name, model={"uri": "hf://nobody/no-such-model"})
        status = model.space.wait_for(model.name, "ModelNotFound")
        assert (status["phase"], condition(status, "Available")["status"]) == ("Degraded", "True")
        assert answer(client, max_tokens=4, temperature=0)
    finally:
        model.space.patch(model.name, model={"uri": uri})
    model.space.wait_for(model.name, "Serving")


def test_an_upgrade_to_another_image_and_other_defaults_restarts_no_model(model, operator, test_cluster):
    template = model.space.get("deployments", model.name)["spec"]["template"]
    try:
        image = {"repository": "docker.io/library/textgen"}  # another name of the one image that the node has
        operator.upgrade("--set-json", json.dumps({"image": image, "engines": {"vllm/cpu": {"env": {"NEW": "1"}}}}))
        model.space.patch(model.name, limits={"maxQueue": 99})  # Once this serves, the new operator has been here.
        model.space.wait_for(model.name, "Serving")
        assert model.space.get("deployments", model.name)["spec"]["template"] == template
    finally:
        operator.upgrade()
