"""Small random models that Transformers saved, and the programs that run in MindFormers' environment."""

import json
import os
from pathlib import Path

from testbed import cache, engines
from testbed.shell import run

PROGRAMS = Path(__file__).parents[1] / "real" / "programs"
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


def folder(name):
    """One of the models in programs/tiny_models.py. Its whole tokenizer is a tokenizer.model."""
    inputs = [PROGRAMS / "tiny_models.py", str(engines.python_for("mindformers"))]
    return cache.built("tiny-models", inputs, lambda target: _run("tiny_models.py", target)) / name


def answer_of(program, *arguments):
    return json.loads(_run(program, *arguments).splitlines()[-1])


def _run(program, *arguments):
    env = os.environ | engines.ENVIRONMENT["mindformers"] | {"OPENBLAS_NUM_THREADS": "1"}
    return run(engines.python_for("mindformers"), PROGRAMS / program, *arguments, env=env)


def service(uri, **model):
    spec = {"model": {"uri": uri, "chatTemplate": TEMPLATE, **model}, "accelerator": {"type": "cpu"}}
    return {
        "apiVersion": "textgen.dev/v1alpha1",
        "kind": "TextGenService",
        "metadata": {"name": "tiny"},
        "spec": spec | {"engine": {"name": "mindformers"}},
    }
