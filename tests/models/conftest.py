import json

import pytest

from tests.support.inspections import QWEN_7B
from tests.support.manifests import resource
from textgen_runtime.config.resolve import resolve, weights_request
from textgen_runtime.weights import inspect


@pytest.fixture
def resolved(tmp_path):
    """Resolves a folder with these files added or, if `None`, left out. `config` changes its config.json."""

    def resolved(files=None, *, config=None, path="model", model=None, **sections):
        usual = {"config.json": QWEN_7B | (config or {}), "tokenizer.json": {}, "model.safetensors": "weights"}
        for name, content in (usual | (files or {})).items():
            if content is not None:
                (file := tmp_path / path / name).parent.mkdir(parents=True, exist_ok=True)
                file.write_text(content if isinstance(content, str) else json.dumps(content))
        service = resource(model={"uri": (tmp_path / path).as_uri(), **(model or {})}, **sections)
        return resolve(service, inspect(weights_request(service).with_template(service.spec.model.chat_template)))

    return resolved


@pytest.fixture
def flags(resolved):
    """The engine's arguments for such a folder."""
    return lambda *files, **more: set(resolved(*files, **more).engine.command(python="", weights="", port=1).argv)
