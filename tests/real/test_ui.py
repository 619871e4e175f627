"""`textgen ui` in Chromium. TEXTGEN_UI_SCREENSHOT names a file for the README's picture."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import pytest

from testbed import browser
from tests.real.cases import on
from tests.support.background import until
from tests.support.batch import echoing_service
from tests.support.script import Fail, Gate, Say, Think
from tests.support.serve import TEXTGEN
from textgen_cli.console import UserError
from textgen_cli.endpoint import Endpoint
from textgen_cli.ui.launch import launch

PROGRAM = Path(__file__).parent / "programs" / "in_browser.py"
# Meant for other programs. Chainlit would act on each.
FOREIGN_VARIABLES = {"PROJECT": "shop", "DATABASE_URL": "postgresql://127.0.0.1:1/shop", "CHAINLIT_ROOT_PATH": "/shop"}
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 20}, "capital": {"type": "boolean"}},
    "required": ["city", "capital"],
}


@contextmanager
def ui(service_url, folder):
    """Yields the page's URL. Afterwards, Ctrl-C must end the command with nothing said and nothing left."""
    work, temporary, log = folder / "work", folder / "tmp", folder / "ui.log"
    work.mkdir()
    temporary.mkdir()
    command = [browser.python(), TEXTGEN, "ui", "--url", service_url, "--port=0"]
    env = {**browser.environment(), **FOREIGN_VARIABLES, "TMPDIR": str(temporary)}
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=work, env=env, stdout=output, stderr=output)
    try:
        until(lambda: "Chat at" in log.read_text() or process.poll() is not None, seconds=300)
        started = re.fullmatch(r"Chat at (http://127\.0\.0\.1:\d+) .*\n", log.read_text())
        assert started, log.read_text()
        yield started[1]
        assert list(work.iterdir()) == []
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), log.read_text()) == (0, started[0])
        assert [*work.iterdir(), *temporary.iterdir()] == []
    finally:
        process.kill()


class Visitor:
    """Stands for the class of that name in the program, which runs where Playwright is installed."""

    def __init__(self, driver, url):
        self._driver, self._number = driver, None
        self._number = self.arrive(url)

    def __getattr__(self, method):
        return partial(self._call, method)

    def _call(self, method, *arguments):
        print(json.dumps([self._number, method, arguments]), file=self._driver.stdin, flush=True)
        answer = json.loads(self._driver.stdout.readline())
        assert "error" not in answer, answer["error"]
        return answer["result"]


@pytest.fixture(scope="module")
def visit():
    """Opens the page as a new visitor, who must ask nothing of any other address."""
    command = [browser.python(), PROGRAM, browser.chromium(), *browser.FLAGS]

    @contextmanager
    def visit(url):
        visitor = Visitor(driver, url)
        yield visitor
        seen = visitor.leave()
        assert {urlsplit(request).netloc for request in seen["requests"]} == {urlsplit(url).netloc}
        assert seen["blocked"] == []

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=browser.environment(), text=True, **pipes) as driver:
        yield visit


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ui")
    with echoing_service(folder) as service, ui(service.url, folder) as url:
        yield service.engine, url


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
        page.settings("Choice list", {"constraint": "positive\nnegative\nneutral\n"})
        choice = page.ask("Classify this review: The engine broke. A terrible car.")
        if path := os.environ.get("TEXTGEN_UI_SCREENSHOT"):
            page.screenshot(path)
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
    assert choice["text"] in ("positive", "negative", "neutral")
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
        gate.open()
        page.click("#step-reasoning")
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

        engine.script(Fail())
        assert first.ask("failed")["text"].startswith("engine_error")
        engine.script(Say("half", Gate()))
        first.send("stopped")
        first.see("half")
        first.click("#stop-button")
        first.see("unfinished")
        until(lambda: engine.active == 0)

        first.settings("Regex", {"constraint": "(a", "top_k": "many"})
        first.see("Top k is 'many'")
        first.settings("Regex", {"top_k": "7"})
        assert first.ask("refused")["text"].startswith("invalid_constraint")

        first.settings("None", {})
        engine.script(Say("cut", finish="length"))
        caption = first.ask("two")["caption"]
        assert caption == "the pasted constraint is off: its kind is None · Top k 7 · cut off by the token limit"
        assert (contents(engine.requests[-1]), engine.requests[-1]["top_k"]) == (["Be brief.", "one", "one", "two"], 7)

        engine.script(Say("abandoned", Gate()))
        first.send("three")
        first.see("abandoned")
    until(lambda: engine.active == 0)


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
