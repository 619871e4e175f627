"""`textgen ui` in Chromium. TEXTGEN_UI_SCREENSHOTS names a folder for pictures, of which ui.png is the README's."""

import base64
import json
import re
import sys
import time
from functools import partial

import aiohttp
import pytest

from tests.real.cases import on
from tests.support.background import until
from tests.support.batch import echo
from tests.support.chat_page import KEY, Restartable, chromium, keyed_service, ui
from tests.support.manifests import CHECKOUT
from tests.support.relay import Relay
from tests.support.script import Fail, Gate, Pause, Say, Think
from tests.support.scripted_engine import ScriptedEngine
from tests.support.stand_in_service import StandInService, finish, piece
from textgen_cli.console import UserError
from textgen_cli.endpoint import Endpoint
from textgen_cli.ui.launch import launch

CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 20}, "capital": {"type": "boolean"}},
    "required": ["city", "capital"],
}
IMAGE = CHECKOUT / "docs" / "images" / "ui.png"
LEFT_OUT = "not in the history"


@pytest.fixture(scope="module")
def visit():
    with chromium() as visit:
        yield visit


@pytest.fixture(scope="module")
def scripted_engine():
    with ScriptedEngine() as engine:
        engine.default = echo
        yield engine


@pytest.fixture(scope="module")
def service(scripted_engine, tmp_path_factory):
    with Restartable(partial(keyed_service, scripted_engine, tmp_path_factory.mktemp("service"))) as service:
        yield service


@pytest.fixture(scope="module")
def scripted(scripted_engine, service, tmp_path_factory):
    """The engine behind a real service that wants a key, and the URL of the page for it."""
    with ui(service.url, tmp_path_factory.mktemp("ui")) as url:
        yield scripted_engine, url


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    """A stand-in for the service, and the page for it."""
    with StandInService() as service, Restartable(partial(ui, service.url, tmp_path_factory.mktemp("ui"))) as server:
        yield service, server


def contents(request):
    return [message["content"] for message in request["messages"]]


@on("vllm")
def test_a_chat_a_preset_and_each_kind_of_constraint(served, visit, tmp_path):
    with ui(served.url, tmp_path) as url, visit(url) as page:
        page.settings("None", {"temperature": "0", "max_tokens": "100"})
        plain = page.ask("I drive a Ford F-150 Truck. In one sentence, what is a truck good for?")
        page.preset("car")
        car = page.ask("Describe my car.")
        page.preset("No preset")
        page.settings("Choice list", {"constraint": "positive\nnegative\nneutral\n", "choice_scores": True})
        choice = page.ask("Classify this review: The engine broke. A terrible car.")
        page.picture("ui")
        page.settings("Regex", {"constraint": "[0-9]{3}-[0-9]{4}"})
        phone = page.ask("Make up a phone number.")
        page.settings("JSON schema", {"constraint": json.dumps(CITY, indent=2)})
        city = page.ask("Name a city, as JSON.")
        page.settings("Grammar", {"constraint": 'start: "go " way\nway: "left" | "right"'})
        way = page.ask("Which way?")

    assert plain["text"].strip()
    assert plain["caption"].startswith("Temperature 0.0 · Max tokens 100")  # An error has no caption.
    assert car["caption"].startswith("Preset car")
    assert list(json.loads(car["text"])) == ["brand", "model", "car_type"]
    ranking = [line.split()[-1] for line in choice["scores"]]
    assert (ranking[0], sorted(ranking)) == (choice["text"], ["negative", "neutral", "positive"])
    assert phone["caption"].endswith("Score each choice is off: it needs the kind Choice list")
    assert re.fullmatch("[0-9]{3}-[0-9]{4}", phone["text"])
    assert re.fullmatch(r'\{\n  "city": ".*",\n  "capital": (true|false)\n\}', city["text"])
    assert way["text"] in ("go left", "go right")
    assert [reply["json"] for reply in (plain, car, city)] == [False, True, True]


def test_markup_stays_text_while_it_streams_and_after(scripted, visit):
    engine, url = scripted
    markup = f"![a]({url}/loaded.png) <img src={url}/loaded.png> [b]({url}) {url}\n# c\n    <b>d</b> &amp; $e$"
    pieces, gate = [markup, "\n``", "`\n", markup, "\n`````\n", markup, " so far"], Gate()
    engine.script(Say(Think(markup), *pieces, gate, " and the end"), Say('{"n":1.10,"名":["```"]}'))
    with visit(url) as page:
        page.send(markup)
        assert [reply["markup"] for reply in page.see("so far")] == [[], []]
        page.click("#step-reasoning")
        gate.open()
        page.idle()
        reasoning, reply = page.see("and the end")
        assert (reasoning["text"], reasoning["markup"]) == (markup, [])
        assert (reply["text"], reply["markup"]) == ("".join(pieces) + " and the end", [])
        assert page.ask("JSON")["text"] == '{\n  "n": 1.10,\n  "名": [\n    "```"\n  ]\n}'


def test_each_visitor_has_a_history_of_the_turns_that_were_answered(scripted, visit):
    engine, url = scripted
    with visit(url) as first:
        first.settings("None", {"system": "Be brief.", "top_k": "7"})
        first.ask("one")
        with visit(url) as second:
            second.preset("cold")
            second.ask("other")
            assert (contents(engine.requests[-1]), engine.requests[-1]["temperature"]) == (["other"], 0)
            assert "top_k" not in engine.requests[-1]

        engine.script(Say(Fail()))
        assert first.ask("failed")["text"].startswith("engine_error")
        engine.script(Say("half", Gate()))
        first.send("stopped")
        first.see("half")
        first.press("Stop")
        until(lambda: engine.active == 0)

        first.settings("Regex", {"constraint": "(a", "top_k": "many"})
        first.see("Top k is 'many'")
        first.settings("Regex", {"top_k": "7"})
        assert first.ask("refused")["text"].startswith("invalid_constraint")

        first.settings("None", {})
        engine.script(Say("cut", finish="length"))
        caption = first.ask("two")["caption"]
        assert (
            caption
            == "System message · Top k 7 · the pasted constraint is off: its kind is None · cut off by the token limit"
        )
        assert first.questions() == {"one": "", "failed": LEFT_OUT, "stopped": LEFT_OUT, "refused": LEFT_OUT, "two": ""}
        first.picture("left-out")
        assert (contents(engine.requests[-1]), engine.requests[-1]["top_k"]) == (["Be brief.", "one", "one", "two"], 7)

        engine.script(Say("abandoned", Gate()))
        first.send("three")
        first.see("abandoned")
    until(lambda: engine.active == 0)


def test_a_reply_is_copied_as_written_and_its_caption_names_what_overrides_the_preset(scripted, visit):
    engine, url = scripted
    engine.script('{"a":1}', "[1,2,3]", '{"b":2}')
    with visit(url) as page:
        page.preset("exact")
        assert page.ask("object")["caption"] == "Preset exact · shown indented, copied as written"
        assert page.copy() == '{"a":1}'
        page.settings("Regex", {"constraint": r'\[\d,\d,\d\]|\{"b":\d\}', "system": "Be brief."})
        reply = page.ask("list")
        assert (reply["text"], page.copy()) == ("[1,2,3]", "[1,2,3]")
        assert reply["caption"] == "Preset exact, except: System message, Regex"
        assert page.ask("another")["text"] == '{"b":2}'
        page.picture("as-written")


def test_reasoning_is_shown_apart_and_stays_out_of_the_history(scripted, visit):
    engine, url = scripted
    gate = Gate()
    engine.script(Say(Think("Salt comes"), Think(" from rivers."), gate, "Yes."))
    with visit(url) as page:
        page.send("Is the sea salty?")
        page.press("Using reasoning")
        page.see("Salt comes from rivers.")
        assert page.nameless() == []
        gate.open()
        page.idle()
        assert [reply["text"] for reply in page.see("Used reasoning")] == ["Salt comes from rivers.", "Yes."]
        page.ask("Why?")
        assert page.nameless() == []
        page.picture("reasoning")
        engine.script(Say(Think("Well"), finish="length"))
        page.ask("How?")
        page.ask("So?")
        assert page.questions()["How?"] == LEFT_OUT
    assert "rivers" not in json.dumps(engine.requests[-1])
    assert contents(engine.requests[-1]) == ["Is the sea salty?", "Yes.", "Why?", "Why?", "So?"]


@pytest.mark.matrix
def test_turns_that_do_not_fit_beside_the_token_limit_are_marked_and_come_back(scripted, visit):
    engine, url = scripted
    old = "word " * 60
    with visit(url) as page:
        page.ask(old)
        page.ask("recent")
        page.settings("None", {"max_tokens": str(engine.context - 96)})
        assert "the model did not see the 2 oldest messages" in page.ask("now")["caption"]
        assert contents(engine.requests[-1]) == ["recent", "recent", "now"]
        assert list(page.questions().values()) == ["too long ago for the model's context", "", ""]
        page.picture("truncated")
        page.settings("None", {"max_tokens": ""})
        assert page.ask("again")["caption"] == ""
        assert (len(contents(engine.requests[-1])), set(page.questions().values())) == (7, {""})


def test_a_service_that_restarts_in_mid_reply(scripted, service, visit):
    engine, url = scripted
    with visit(url) as page:
        page.ask("one")
        engine.script(Say("The first half", Gate()))
        page.send("broken")
        page.see("The first half")
        service.running.process.kill()
        half, error = page.see("broke off")[-2:]
        assert (half["text"], half["caption"]) == ("The first half", "unfinished")
        assert error["text"] == f"the reply broke off: the connection to {service.url} was lost"
        page.idle()
        assert page.ask("unheard")["text"] == f"cannot reach {service.url}: nothing is listening there"
        service.start()
        assert page.ask("two")["text"] == "two"
        assert contents(engine.requests[-1]) == ["one", "one", "two"]
        assert page.questions() == {"one": "", "broken": LEFT_OUT, "unheard": LEFT_OUT, "two": ""}
        page.picture("service-restart")


@pytest.mark.matrix
def test_a_key_that_is_withdrawn_is_named_but_not_shown(scripted, service, visit):
    _, url = scripted
    with visit(url) as page:
        service.start(key="another")
        refusal = page.ask("one")["text"]
        page.picture("wrong-key")
    service.start()
    assert re.fullmatch("invalid_api_key: .*; set TEXTGEN_API_KEY", refusal)
    assert KEY not in refusal


def test_a_page_that_loses_its_connection_in_mid_reply(scripted, visit):
    engine, url = scripted
    with Relay(url) as network, visit(network.url) as page:
        page.ask("one")
        engine.script(Say("The first half", Gate()))
        page.send("broken")
        page.see("The first half")
        with network.down():
            page.wait_for("#session-error")
            assert (page.replies()[-1]["caption"], page.questions()["broken"]) == ("unfinished", LEFT_OUT)
            page.picture("connection-lost")
            until(lambda: engine.active == 0)
        page.idle()
        page.ask("two")
        assert [reply["caption"] for reply in page.replies()] == ["", "unfinished", ""]
        assert contents(engine.requests[-1]) == ["one", "one", "two"]


def test_the_page_keeps_up_with_300_pieces_a_second_and_stops_at_once(scripted, visit):
    engine, url = scripted
    words, gate = [f" w{number}" for number in range(1500)], Gate()
    steps = [step for start in range(0, 1500, 3) for step in (*words[start : start + 3], Pause(0.009))]
    engine.script(Say(*steps, gate))
    with visit(url) as page:
        page.send("Count.")
        page.see("w0")
        began, busy = time.monotonic(), page.busy_seconds()
        until(lambda: gate.waiting)
        written, busy_when_written = time.monotonic(), page.busy_seconds()
        assert page.see("w1499")[-1]["text"] == "".join(words)
        busy_when_shown, shown = page.busy_seconds(), time.monotonic()
        page.press("Stop")
        until(lambda: engine.active == 0)
    print(f"{written - began:.1f} s of writing, {busy_when_shown - busy:.2f} s busy, {shown - written:.2f} s behind")
    # In the page's own processor time, so that a slow or crowded machine passes: it has time to spare, and no backlog.
    assert busy_when_shown - busy < 0.75 * (shown - began)
    assert busy_when_shown - busy_when_written < 1


def test_the_settings_keep_what_is_pasted_until_they_are_reset(stand_in, visit):
    service, server = stand_in
    long = "a" * 1_100_000
    with visit(server.url) as page:
        page.edit_settings("Choice list", {"constraint": "yes\nno", "top_k": "7", "choice_scores": True})
        page.click_at(5, 5)
        page.key("Escape")
        assert "was not inserted" in page.paste("constraint", "a", 2**23 + 1)[0]
        assert (page.value("constraint"), page.nameless()) == ("yes\nno", [])
        page.picture("settings")
        page.press("Confirm")
        page.edit_settings("Regex", {"top_k": "8"})
        page.press("Cancel")
        assert page.ask("one")["caption"] == "Choice list · Top k 7 · Score each choice"
        page.settings("Regex", {"constraint": long})
        page.ask("two")
        assert service.requests[-1]["structured_outputs"] == {"regex": long}
        page.press("Settings")
        page.press("Reset")
        assert (page.value("constraint"), page.value("top_k")) == ("", "")
        page.press("Confirm")
        assert page.ask("three")["caption"] == ""
    assert set(service.requests[-1]) == {"messages", "preset", "truncation", "stream"}


def test_scores_a_shortened_answer_and_a_broken_event(stand_in, visit):
    service, server = stand_in
    with visit(server.url) as page:
        page.settings("Choice list", {"constraint": "正面\n<b>no</b>\n```", "choice_scores": True})
        service.script(piece("正面"), finish(choice_scores={"<b>no</b>": 0.2, "正面": 0.799, "```": 0.001}))
        reply = page.ask("scored")
        assert service.requests[-1]["choice_scores"] is True
        ranking = [line.split()[::2] for line in reply["scores"]]
        assert (ranking, reply["markup"]) == ([["79.9%", "正面"], ["20.0%", "<b>no</b>"], ["0.1%", "```"]], [])

        page.settings("JSON schema", {"constraint": "{}", "choice_scores": False, "on_limit": True})
        service.script(piece('{"a":"b"}'), finish(shortened=True))
        assert page.ask("short")["caption"].endswith("shortened to fit the token limit")
        assert service.requests[-1]["on_limit"] == "finish"

        service.script(piece("half"), b'data: {"choices": [{"del\n\n', piece(" and more"), finish())
        assert page.ask("broken")["text"].startswith("the reply broke off")
        assert (page.replies()[-2]["caption"], page.questions()["broken"]) == ("unfinished", LEFT_OUT)
        page.picture("scores")


def test_an_image_is_sent_and_a_refused_one_stays_out_of_the_history(stand_in, visit):
    service, server = stand_in
    image = {
        "type": "image_url",
        "image_url": {"url": f"data:image/png;base64,{base64.b64encode(IMAGE.read_bytes()).decode()}"},
    }
    with visit(server.url) as page:
        page.attach(str(IMAGE))
        service.refuse(400, "unsupported_parameter", "this model takes only text")
        refusal = page.ask("refused")["text"]
        assert (
            refusal
            == "The service refused the message with the image.\nunsupported_parameter: this model takes only text"
        )
        page.attach(str(IMAGE))
        page.ask("What is this?")
        page.ask("And now?")
        assert contents(service.requests[-1]) == [[image, {"type": "text", "text": "What is this?"}], "ok", "And now?"]
        assert list(page.questions().values()) == [LEFT_OUT, "", ""]
        page.picture("image")


@pytest.mark.matrix
def test_the_picker_follows_the_presets_of_the_service(stand_in, visit, monkeypatch):
    service, server = stand_in
    with visit(server.url) as page:
        page.preset("cold")
        monkeypatch.setattr(service, "presets", ["warm"])
        service.refuse(400, "unknown_preset", "there is no preset cold")
        page.ask("one")
        page.preset("warm")
        page.preset("cold")
        assert page.ask("two")["caption"] == "Preset cold"
        page.preset("warm")
        page.ask("three")
    assert [request["preset"] for request in service.requests[-3:]] == ["cold", "cold", "warm"]


def test_a_tab_outlives_a_restart_of_the_command(stand_in, visit):
    service, server = stand_in
    with visit(server.url) as page:
        page.preset("cold")
        page.settings("None", {"system": "Be brief."})
        page.ask("one")
        page.attach(str(IMAGE))
        server.stop()
        page.wait_for("#session-error")
        server.start()
        page.see("attach them again")
        page.wait_for("#attachments", "detached")
        assert page.ask("two")["caption"] == "Preset cold, except: System message"
        assert contents(service.requests[-1]) == ["Be brief.", "one", "ok", "two"]
        page.picture("ui-restart")

        page.press("New chat")
        page.press("Confirm")
        page.press("Settings")
        assert page.value("system") == "Be brief."
        page.press("Cancel")
        page.ask("anew")
        assert (contents(service.requests[-1]), service.requests[-1]["preset"]) == (["Be brief.", "anew"], "cold")


async def test_other_sites_cannot_use_the_page(scripted):
    _, url = scripted
    socket = f"{url}/ws/socket.io/?EIO=4&transport=websocket"
    async with aiohttp.ClientSession() as client:
        async with client.ws_connect(socket, origin=url) as own:
            assert "sid" in await own.receive_str()
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            await client.ws_connect(socket, origin="http://other.example")
        async with client.get(url, headers={"host": "other.example"}) as renamed:
            assert renamed.status == 403
        async with client.get(url) as page:
            assert "default-src 'self'" in page.headers["content-security-policy"]


def test_without_the_extra_the_command_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "chainlit", None)
    with pytest.raises(UserError, match=re.escape("pip install '.[ui]'")):
        launch(Endpoint("http://127.0.0.1:1"), "127.0.0.1", 0)
