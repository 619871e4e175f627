"""Serves a manifest of examples/ on a test build of an engine, with its weights from a hub on loopback."""

import contextlib

import yaml

from testbed import engines, model
from testbed.hub import Hub
from tests.support.manifests import CHECKOUT
from tests.support.serve import Serve


@contextlib.contextmanager
def serve_example(name, engine, folder, weights=None, **settings):
    """`weights` stand in for the model's own, and `settings` are fields of `spec.engine`."""
    manifest = yaml.safe_load((CHECKOUT / "examples" / name).read_text())
    spec, env = manifest["spec"], engines.ENVIRONMENT[engine]
    spec["engine"] = {
        "name": engine,
        "dtype": "float32",
        "env": [{"name": name, "value": value} for name, value in env.items()],
        "extraArgs": list(engines.EXTRA_ARGS[engine]),
        **settings,
    }
    spec["model"]["servedName"] = "smol"  # as the other tests' model is called
    repo = spec["model"]["uri"].removeprefix("hf://")
    with Hub(host="127.0.0.1") as hub:
        hub.add(repo, weights or model.folder(repo))
        spec["model"]["endpoint"] = hub.endpoint
        flags = ("--engine-python", engines.python_for(engine), "--cache-dir", folder / "store")
        with Serve(folder, manifest, *flags) as serve:
            yield serve.ready()
