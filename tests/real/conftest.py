"""Real engines, started by `textgen serve`. Each starts once, and only one runs at a time."""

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

# The test model neither reasons nor calls tools. Two of its spare tokens, renamed, and a template that uses them let
# the engines' real parsers run on it.
_RENAMED = {"<jupyter_start>": "<think>", "<jupyter_text>": "</think>"}
_THINKING_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is not defined or enable_thinking %}<think>\n{% endif %}{% endif %}"
)


def example(engine):
    manifest = yaml.safe_load(_EXAMPLE.read_text())
    manifest["spec"]["engine"] = {
        "name": engine,
        "maxModelLen": _CONTEXT,
        "env": [{"name": name, "value": value} for name, value in engines.ENVIRONMENT[engine].items()],
        "extraArgs": list(engines.EXTRA_ARGS[engine]),
    }
    return manifest


def _plain(engine, folder):
    manifest = example(engine)
    with Hub(host="127.0.0.1") as hub:
        hub.add(model.REPO, model.folder())
        manifest["spec"]["model"]["endpoint"] = hub.endpoint
        flags = ("--engine-python", engines.python_for(engine), "--cache-dir", folder / "store")
        return _started(Serve(folder, manifest, *flags))


def _with_parsers(engine, folder):
    weights = shutil.copytree(model.folder(), folder / "weights")
    for path in weights.glob("*.json"):
        text = path.read_text()
        for old, new in _RENAMED.items():
            text = text.replace(old, new)
            text = re.sub(f'("content": "{new}",[^}}]*"special": )true', r"\1false", text)  # as in Qwen3
        path.write_text(text)
    manifest = example(engine)
    manifest["spec"]["model"] = {"uri": f"file://{weights}", "chatTemplate": _THINKING_TEMPLATE}
    manifest["spec"]["engine"] |= {"toolParser": "hermes", "reasoningParser": "qwen3"}
    manifest["spec"]["generation"] = {"defaults": {"enableThinking": False}}
    return _started(Serve(folder, manifest, "--engine-python", engines.python_for(engine)))


def _started(serve):
    try:
        return serve.ready()
    except BaseException:
        serve.stop()
        raise


@pytest.fixture(scope="session")
def one_at_a_time(tmp_path_factory):
    running = {}

    def get(start, engine):
        if (start, engine) not in running:
            while running:
                running.popitem()[1].stop()
            running[start, engine] = start(engine, tmp_path_factory.mktemp(engine))
        return running[start, engine]

    yield get
    for serve in running.values():
        serve.stop()


@pytest.fixture(params=[*engines.VERSIONS, "transformers"])
def engine(request):
    return request.param


@pytest.fixture
def served(engine, one_at_a_time):
    """examples/guided.yaml on this engine."""
    return one_at_a_time(_plain, engine)


@pytest.fixture
def served_with_parsers(engine, one_at_a_time):
    return one_at_a_time(_with_parsers, engine)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    def needs(item):
        fixtures = [name for name in ("served", "served_with_parsers") if name in item.fixturenames]
        return (item.callspec.params["engine"], fixtures) if fixtures else ("", [])

    items.sort(key=needs)
