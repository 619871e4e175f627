"""Agents, SDKs and a harness, unmodified and set up as docs/api.md says, with a model that can call tools.

They and the engine run in a network namespace that has only loopback. The service wants a key.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

from testbed import browser, engines, javascript, model, pinned
from tests.support.background import until
from tests.support.front import deltas
from tests.support.loopback import only_loopback
from tests.support.manual import commands, snippets
from tests.support.serve import TEXTGEN, Serve

pytestmark = pytest.mark.matrix

MODEL = "ibm-granite/granite-4.0-350m"
PAGE = "docs/api.md"
PROGRAMS = Path(__file__).parent / "programs"
KEY = "unused"  # as in the manual
ALLOWED_PORT, OTHER_PORT = 8001, 8002  # every port is free in a new namespace


class Service:
    def __init__(self, serve, namespace):
        self.serve, self.url, self._prefix = serve, serve.url, namespace.prefix

    def addressed(self, text):
        return text.replace("http://smol.default", self.url)

    def run(self, *command, cwd, **variables):
        """What the client prints. It gets none of this user's settings."""
        quiet = {"DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "PYTHONDONTWRITEBYTECODE": ""}
        env = {"PATH": os.environ["PATH"], "HOME": str(cwd), "OPENAI_API_KEY": KEY, **quiet, **variables}
        argv = [*self._prefix, *command]
        done = subprocess.run(argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == 0, (done.stdout + done.stderr)[-8000:]
        return done.stdout


@pytest.fixture(scope="module")
def service(engine_slot, tmp_path_factory):
    engine_slot.clear()
    folder = tmp_path_factory.mktemp("clients")
    engine = {
        "name": "vllm",
        "dtype": "float32",
        "maxModelLen": 16384,  # Codex's first request has about 10,000 tokens.
        "env": [{"name": name, "value": value} for name, value in engines.ENVIRONMENT["vllm"].items()],
        "extraArgs": list(engines.EXTRA_ARGS["vllm"]),
    }
    spec = {
        "model": {"uri": f"file://{model.folder(MODEL)}"},
        "accelerator": {"type": "cpu"},
        "engine": engine,
        "generation": {"defaults": {"temperature": 0}},
        "limits": {"requestTimeoutSeconds": 900},
        "service": {"corsOrigins": [f"http://127.0.0.1:{ALLOWED_PORT}"]},
    }
    manifest = {
        "apiVersion": "textgen.dev/v1alpha1",
        "kind": "TextGenService",
        "metadata": {"name": "smol"},
        "spec": spec,
    }
    flags, keys = ("--engine-python", engines.python_for("vllm")), {"TEXTGEN_API_KEYS": KEY}
    with (
        only_loopback() as namespace,
        Serve(folder, manifest, *flags, env=keys, textgen=namespace.wrapper(TEXTGEN, folder)) as serve,
    ):
        yield Service(serve.ready(), namespace)


def test_anthropics_client_runs_a_tool_loop(service, tmp_path):
    said = service.run(pinned.python("clients"), PROGRAMS / "with_anthropic.py", service.url, "auto", cwd=tmp_path)
    assert ["31" in answer for answer in said.splitlines()] == [True, True], said


def test_the_agents_sdk_runs_a_tool_loop(service, tmp_path):
    settings = {"OPENAI_BASE_URL": f"{service.url}/v1", "OPENAI_AGENTS_DISABLE_TRACING": "1"}
    said = service.run(pinned.python("clients"), PROGRAMS / "with_openai_agents.py", cwd=tmp_path, **settings)
    assert ["31" in answer for answer in said.splitlines()] == [True, True], said


def test_the_vercel_ai_sdk_holds_a_chat_of_two_turns(service, tmp_path):
    (tmp_path / "node_modules").symlink_to(javascript.project() / "node_modules")
    (tmp_path / "chat.mjs").write_text(service.addressed(*snippets(PAGE, "js")))
    said = service.run("node", "chat.mjs", cwd=tmp_path, PATH=javascript.path())
    assert "Tiber" in said.splitlines()[-1]


def test_a_page_streams_a_reply_from_another_origin_if_the_service_lists_it(service, tmp_path):
    program = (browser.python(), PROGRAMS / "from_another_origin.py", service.url, f"{ALLOWED_PORT},{OTHER_PORT}")
    said = service.run(*program, browser.chromium(), *browser.FLAGS, cwd=tmp_path)
    allowed, other = map(json.loads, said.splitlines())
    assert (allowed["status"], len(allowed["reads"]) > 1) == (200, True)
    until(lambda: allowed["id"] in service.serve.log)
    assert len(deltas("".join(allowed["reads"]).encode())) > 1
    assert other == {"error": "Failed to fetch"}


def test_lm_eval_scores_choices_and_generates_with_five_stop_strings(service, tmp_path):
    (printed,) = commands(PAGE, "lm_eval")
    _, *words = service.addressed(printed).replace(model.REPO, str(model.folder(MODEL))).split()
    flags = dict(zip(words[::2], words[1::2], strict=True))
    program = (pinned.python("lm-eval"), PROGRAMS / "with_lm_eval.py", flags["--model"], flags["--model_args"])
    assert json.loads(service.run(*program, cwd=tmp_path).splitlines()[-1]) == {"pick": 1, "write": 1}


def test_codex_completes_a_turn(service, tmp_path):
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex/config.toml").write_text(service.addressed(*snippets(PAGE, "toml")))
    settings = ("analytics.enabled=false", "model_providers.textgen.stream_idle_timeout_ms=900000")  # a CPU is slow
    codex = (javascript.project() / "node_modules/.bin/codex", "exec", "--json", "--skip-git-repo-check")
    command = (*codex, *(f"--config={each}" for each in settings), "Say hello. Use no tool.")
    events = [json.loads(line) for line in service.run(*command, cwd=tmp_path, PATH=javascript.path()).splitlines()]
    items = [event["item"] for event in events if event["type"] == "item.completed"]
    assert (items[-1]["type"], bool(items[-1]["text"]), events[-1]["type"]) == ("agent_message", True, "turn.completed")
    assert events[-1]["usage"]["input_tokens"] > 5000
