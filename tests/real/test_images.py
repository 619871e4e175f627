"""examples/images.yaml. SmolVLM is good enough to tell colours apart."""

import json
import shutil

import openai
import pytest

from testbed import model
from tests.real.examples import serve_example
from tests.real.test_tools_and_reasoning import ask
from tests.support.images import data_url, image_part, square

pytestmark = [pytest.mark.matrix, pytest.mark.parametrize("seeing", ["vllm", "sglang"], indirect=True, scope="module")]

REPO = "HuggingFaceTB/SmolVLM-256M-Instruct"
COLOURS = ["Red", "Green", "Blue"]
QUESTION = "What colour is this image?"


@pytest.fixture(scope="module")
def seeing(request, engine_slot, tmp_path_factory):
    engine_slot.clear()
    weights = shutil.copytree(model.folder(REPO), (folder := tmp_path_factory.mktemp("images")) / "weights")
    processing = json.loads((file := weights / "preprocessor_config.json").read_text())
    file.write_text(json.dumps(processing | {"size": {"longest_edge": 512}}))  # one tile, where 17 take a minute
    with serve_example("images.yaml", request.param, folder, weights, maxModelLen=2048) as served:
        yield served


def shown(colour, question=QUESTION):
    return [{"role": "user", "content": [image_part(data_url(square(colour))), {"type": "text", "text": question}]}]


def schema(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


@pytest.mark.parametrize("colour", ["Red", "Blue"])
@pytest.mark.parametrize("scores", [False, True], ids=["masked", "scored"])
def test_a_square_is_called_by_its_colour_under_a_choice_list(seeing, colour, scores):
    choice = ask(seeing, False, shown(colour), extra_body={"guided_choice": COLOURS, "choice_scores": scores})
    assert choice.message.content == colour
    if scores:
        assert choice.choice_scores[colour] > 0.5
        assert sum(choice.choice_scores.values()) == pytest.approx(1)


@pytest.mark.parametrize("colour", ["green", "blue"])
def test_it_answers_about_an_image_under_a_schema(seeing, colour):
    form = schema(colour={"enum": ["red", "green", "blue"]})
    assert json.loads(ask(seeing, True, shown(colour), extra_body={"guided_json": form}).message.content) == {
        "colour": colour
    }


def test_a_cut_answer_about_an_image_is_finished_by_the_model(seeing):
    form = schema(story={"type": "string"}, colour={"enum": COLOURS})
    asked = shown("red", "Describe this image at length, and name its colour.")
    (word,) = seeing.http.post("/tokenize", json={"prompt": " square"}).json()["tokens"][-1:]
    fields = {"guided_json": form, "on_limit": "finish", "logit_bias": {word: 100}}  # so the story has no end
    choice = ask(seeing, False, asked, max_tokens=24, extra_body=fields)
    assert (choice.finish_reason, choice.shortened) == ("stop", True)
    assert json.loads(choice.message.content)["colour"] in COLOURS


def test_an_image_in_a_tools_result_is_seen(seeing):
    tools = [{"type": "function", "function": {"name": "paint", "parameters": schema(colour={"enum": COLOURS})}}]
    call = {"id": "c1", "type": "function", "function": {"name": "camera", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Take a photo."},
        {"role": "assistant", "tool_calls": [call]},
        {**shown("blue")[0], "role": "tool", "tool_call_id": "c1"},
    ]
    asked = [*messages, {"role": "user", "content": QUESTION}]
    assert ask(seeing, False, asked, extra_body={"guided_choice": COLOURS}).message.content == "Blue"
    forced = ask(seeing, False, shown("blue"), tools=tools, tool_choice="required", parallel_tool_calls=False)
    assert json.loads(forced.message.tool_calls[0].function.arguments) == {"colour": "Blue"}


def test_truncation_counts_the_tokens_of_an_image(seeing):
    messages = [*shown("blue"), {"role": "assistant", "content": "Blue."}, *shown("red")]
    body = {"messages": messages, "max_tokens": 4, "max_length": 140, "truncation": "auto", "temperature": 0}
    reply = seeing.http.post("/v1/chat/completions", json=body).raise_for_status()
    assert reply.headers["x-textgen-truncated"] == "2"
    assert reply.json()["usage"]["prompt_tokens"] in range(64, 128)  # an image has 64


def test_an_image_that_is_cut_short_is_the_callers_fault(seeing):
    whole = square("red", "JPEG")
    with pytest.raises(openai.BadRequestError):
        ask(seeing, False, [{"role": "user", "content": [image_part(data_url(whole[:-20]))]}], max_tokens=1)
