"""`textgen ui`, a service for it, and visitors to its page in Chromium."""

import json
import os
import re
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from testbed import browser
from tests.support.background import until
from tests.support.manifests import CHECKOUT, manifest
from tests.support.ports import reserved_port
from tests.support.serve import TEXTGEN, Serve

PROGRAM = CHECKOUT / "tests" / "real" / "programs" / "in_browser.py"
# Meant for other programs. Chainlit would act on each.
FOREIGN_VARIABLES = {"PROJECT": "shop", "DATABASE_URL": "postgresql://127.0.0.1:1/shop", "CHAINLIT_ROOT_PATH": "/shop"}
KEY = "key-of-the-service"


@contextmanager
def ui(service_url, parent, port=0):
    """Yields the page's URL. Afterwards, Ctrl-C must end the command with nothing said and nothing left."""
    folder = Path(tempfile.mkdtemp(dir=parent))
    work, temporary, log = folder / "work", folder / "tmp", folder / "ui.log"
    work.mkdir()
    temporary.mkdir()
    command = [browser.python(), TEXTGEN, "ui", "--url", service_url, f"--port={port}"]
    env = {**browser.environment(), **FOREIGN_VARIABLES, "TMPDIR": str(temporary), "TEXTGEN_API_KEY": KEY}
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


@contextmanager
def keyed_service(engine, folder, port=0, key=KEY):
    presets = [{"name": "cold", "temperature": 0}, {"name": "exact", "constraint": {"regex": r'\{"a":\d\}'}}]
    document = manifest(warmup={"builtin": False}, generation={"presets": presets})
    with Serve(folder, document, "--engine-url", engine.url, f"--port={port}", env={"TEXTGEN_API_KEYS": key}) as serve:
        yield serve.ready()


class Restartable:
    """Holds a server that a test may stop, and start again on its port."""

    def __init__(self, run):
        self._run, self._stack, self._reservation = run, ExitStack(), ExitStack()

    def start(self, **options):
        self.stop()
        self.running = self._stack.enter_context(self._run(port=self._port, **options))
        self.url = getattr(self.running, "url", self.running)
        return self

    def stop(self):
        self._stack.close()

    def __enter__(self):
        self._port = self._reservation.enter_context(reserved_port())
        return self.start()

    def __exit__(self, *_):
        with self._reservation:
            self.stop()


class Visitor:
    """Stands for the class of that name in the program, which runs where Playwright is installed."""

    def __init__(self, driver, url):
        self._driver, self._number = driver, None
        self._number = self.arrive(url)

    def __getattr__(self, method):
        return partial(self._call, method)

    def picture(self, name):
        if folder := os.environ.get("TEXTGEN_UI_SCREENSHOTS"):
            self.screenshot(f"{folder}/{name}.png")

    def _call(self, method, *arguments):
        print(json.dumps([self._number, method, arguments]), file=self._driver.stdin, flush=True)
        answer = json.loads(self._driver.stdout.readline())
        assert "error" not in answer, answer["error"]
        return answer["result"]


@contextmanager
def chromium():
    """Yields a function that opens the page as a new visitor, who must ask nothing of any other address."""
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
