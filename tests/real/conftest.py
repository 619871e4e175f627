"""Real engines, started by `textgen serve`. Tests are ordered so that none has to start twice, and only one runs."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from testbed import engines, model
from testbed.hub import Hub
from tests.support.serve import Serve

_EXAMPLE = Path(__file__).parents[2] / "examples" / "guided.yaml"
_CONTEXT = 2048
# Those that use a second core come last, when the tests that start no engine have finished.
_ORDER = ("sglang", "transformers", "vllm", "mindformers")

# The test model neither reasons nor calls tools. Two of its spare tokens, renamed, and a template that uses them let
# the engines' real parsers run on it.
_RENAMED = {"<jupyter_start>": "<think>", "<jupyter_text>": "</think>"}
_THINKING = "{% if add_generation_prompt and (enable_thinking is not defined or enable_thinking) %}<think>\n{% endif %}"
_TOOLS = "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
_CONTENT = "message['content']"
_WITH_CALLS = f"({_CONTENT} or '') + (message['tool_calls'] | tojson if message['tool_calls'] else '')"
_OPENING = "{{ opening }}"  # Words that a test puts in the model's mouth.


def example(engine):
    manifest = yaml.safe_load(_EXAMPLE.read_text())
    manifest["spec"]["engine"] = {
        "name": engine,
        "maxModelLen": _CONTEXT,
        "env": [{"name": name, "value": value} for name, value in engines.ENVIRONMENT[engine].items()],
        "extraArgs": list(engines.EXTRA_ARGS[engine]),
    }
    if engine not in engines.WORKERS:  # Those compute in float32 already.
        # In bfloat16 a greedy reply changes with the CPU, the batch and the prefix cache.
        manifest["spec"]["engine"]["dtype"] = "float32"
    if engine == "vllm":  # so that a prompt can be long enough to be computed in chunks
        manifest["spec"]["engine"]["extraArgs"].append("--max-num-batched-tokens=512")
    return manifest


def _plain(engine, folder):
    manifest = example(engine)
    with Hub(host="127.0.0.1") as hub:
        hub.add(model.REPO, model.folder())
        manifest["spec"]["model"]["endpoint"] = hub.endpoint
        flags = ("--engine-python", engines.python_for(engine), "--cache-dir", folder / "store")
        return _started(Serve(folder, manifest, *flags))


def _with_parsers(engine, folder):
    """While thinking is off, prompts are those of the plain model."""
    weights = shutil.copytree(model.folder(), folder / "weights")
    for path in weights.glob("*.json"):
        text = path.read_text()
        for old, new in _RENAMED.items():
            text = text.replace(old, new)
            text = re.sub(f'("content": "{new}",[^}}]*"special": )true', r"\1false", text)  # as in Qwen3
        path.write_text(text)
    template = json.loads((weights / "tokenizer_config.json").read_text())["chat_template"]
    template = _TOOLS + template.replace(_CONTENT, _WITH_CALLS)
    manifest = example(engine)
    manifest["spec"]["model"] = {"uri": f"file://{weights}", "chatTemplate": template + _THINKING + _OPENING}
    manifest["spec"]["engine"] |= {"toolParser": "hermes", "reasoningParser": "qwen3"}
    manifest["spec"]["generation"]["defaults"]["enableThinking"] = False
    return _started(Serve(folder, manifest, "--engine-python", engines.python_for(engine)))


def _started(serve):
    try:
        return serve.ready()
    except BaseException:
        serve.stop()
        raise


class _Slot:
    """Holds the one engine that may run."""

    def __init__(self, folders):
        self._folders, self._running = folders, {}

    def get(self, engine, parsers):
        if (engine, parsers) not in self._running:
            self.clear()
            start = _with_parsers if parsers else _plain
            self._running[engine, parsers] = start(engine, self._folders.mktemp(engine))
        return self._running[engine, parsers]

    def clear(self):
        while self._running:
            self._running.popitem()[1].stop()


@pytest.fixture(scope="session")
def engine_slot(tmp_path_factory):
    """Under pytest-xdist, the tests that depend on this share one process."""
    slot = _Slot(tmp_path_factory)
    yield slot
    slot.clear()


@pytest.fixture
def served(engine, parsers, engine_slot):
    """examples/guided.yaml on an engine that a decorator from cases.py names."""
    return engine_slot.get(engine, parsers)


@pytest.fixture
def no_other_engine(engine_slot):
    """For a test that starts an engine of its own."""
    engine_slot.clear()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    def needs(item):
        if not {"served", "engine_slot"} <= set(item.fixturenames):
            return -1, False
        return _ORDER.index(item.callspec.params["engine"]), item.callspec.params["parsers"]

    items.sort(key=needs)
