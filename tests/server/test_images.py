import base64
import io

import pytest
from PIL import Image

from tests.server.test_auto_works_on_every_model import calls, only_text, says, serving
from tests.server.test_conversations import TYPED, assert_only_the_template_marks_turns
from tests.server.test_tool_calls_are_checked import TOOLS
from tests.support.front import HELLO, error_of
from tests.support.images import data_url, image_part, square
from tests.support.scripted_engine import IMAGE_TOKENS
from textgen_runtime.server.generation.images import MAX_BYTES, MAX_IMAGES

RED, BLUE = data_url(square("red")), data_url(square("blue"))


def shows(*parts, role="user", **fields):
    content = [image_part(each) if each in (RED, BLUE) else {"type": "text", "text": each} for each in parts]
    return says(role, content, **fields)


def seen(message):
    if isinstance(message["content"], str):
        return [message["content"]]
    return [part["image_url"]["url"] if "image_url" in part else part["text"].strip() for part in message["content"]]


def blank(width, height):
    file = io.BytesIO()
    Image.new("1", (width, height)).save(file, "PNG")
    return data_url(file.getvalue())


def test_images_keep_their_places_among_the_text_through_notes_and_retries(engine, front):
    engine.script("[]")
    asked = shows(f"{TYPED} one", RED, "two", BLUE)
    front.chat(messages=[asked], tools=TOOLS, tool_choice="required").raise_for_status()
    assert len(engine.requests) == 2
    for sent in engine.requests:
        before, *rest = seen(sent["messages"][0])
        assert ("spell" in before, before.endswith("system one"), rest) == (True, True, [RED, "two", BLUE])
        assert_only_the_template_marks_turns(sent)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "GIF"])
def test_the_engine_is_told_what_the_bytes_are_whatever_the_caller_said(engine, front, kind):
    encoded = base64.encodebytes(square("red", kind)).decode()  # in lines, as the base64 command writes it
    front.chat(messages=[says("user", [image_part(f"data:image/jpg;base64,{encoded}")])]).raise_for_status()
    assert seen(engine.requests[-1]["messages"][0]) == [f"data:image/{kind.lower()};base64,{''.join(encoded.split())}"]


@pytest.mark.parametrize("template", [None, only_text], ids=["with results", "without"])
def test_an_image_in_a_result_or_a_system_message_reaches_the_model_as_the_users(engine, serve, template):
    front = serving(template, engine, serve) if template else serve()
    messages = [
        shows("Our logo:", BLUE, role="system"),
        *HELLO,
        calls(a="{}"),
        shows(RED, role="tool", tool_call_id="a"),
    ]
    front.chat(messages=messages, tools=TOOLS).raise_for_status()
    sent = engine.requests[-1]["messages"]
    found = [(each["role"], part) for each in sent for part in seen(each) if part in (RED, BLUE)]
    assert (found, seen(sent[-1])[-1]) == ([("user", BLUE), ("user", RED)], RED)


def test_an_unusable_image_is_refused_by_its_place_before_the_engine_sees_it(engine, front, subtests):
    cases = {
        "fetches nothing": [[f"{engine.url}/a.png"], ["file:///a.png"], ["data:image/png,abc"]],
        "not valid base64": [["/a/b.png"], [f"{RED}é"], [f"{RED[:60]}*{RED[60:]}"]],
        "cannot be read": [[data_url(b"<svg/>")], [data_url(square("red", "TIFF"))], [RED[:38]], [data_url(b"")]],
        "bytes": [[data_url(square("red") + bytes(MAX_BYTES))]],
        "pixels": [[blank(6001, 6000)], [blank(10_000, 10_000)], [blank(6000, 6000)] * 5],
        "one too many": [[RED] * (MAX_IMAGES + 1)],
    }
    for cause, lists in cases.items():
        for urls in lists:
            with subtests.test(cause):
                reply = front.chat(messages=[says("user", list(map(image_part, urls)))])
                error = reply.json()["error"]
                assert (reply.status_code, cause in error["message"]) == (400, True), error
                assert error["param"] == f"messages[0].content[{len(urls) - 1}]"
    assert not engine.requests


@pytest.mark.parametrize(
    ("prose", "fields", "told"),
    [({}, {}, False), ({}, {"describe_constraint": True}, True), ({"description": "Of the door."}, {}, True)],
)
def test_a_bare_schema_is_not_described_beside_an_image_unless_asked(engine, front, prose, fields, told):
    schema = {"type": "object", "properties": {"shade": {"enum": ["dark", "light"], **prose}}}
    front.chat(messages=[shows(RED, "Well?")], guided_json=schema, **fields).raise_for_status()
    assert ("shade" in seen(engine.requests[-1]["messages"][0])[-1]) == told


def test_a_model_that_takes_no_images_says_so(engine, serve):
    reply = serve(images=False).chat(messages=[shows(RED)])
    assert (error_of(reply), "takes only text" in reply.text) == ((400, "unsupported_parameter"), True)
    assert not engine.requests


@pytest.mark.parametrize("dialect", ["vllm", "sglang"])
def test_images_count_as_their_tokens_when_a_conversation_is_fitted(engine, serve):
    engine.context = 3 * IMAGE_TOKENS
    front = serve(live={"generation": {"defaults": {"maxTokens": 2 * IMAGE_TOKENS}}})
    turn = [shows(RED), says("assistant", "Red.")]
    front.chat(messages=[*turn, shows(BLUE)]).raise_for_status()
    assert 1 < engine.requests[-1]["max_tokens"] < IMAGE_TOKENS
    reply = front.chat(messages=[*turn * 5, shows(BLUE)], truncation="auto", max_tokens=20)
    assert reply.raise_for_status().headers["x-textgen-truncated"] == "8"
    assert error_of(front.chat(messages=[shows(RED, RED, RED)], truncation="auto")) == (400, "context_length_exceeded")
