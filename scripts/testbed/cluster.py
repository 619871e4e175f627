"""The project's test cluster: the node, with our image, the engines' images and the Helm values that name them."""

import contextlib
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from testbed import (
    base_image,
    cache,
    engine_images,
    engines,
    machine,
    node_config,
    node_network,
    released,
    runtime_image,
)
from testbed.errors import SetupError
from testbed.image_store import ImageStore
from testbed.node import Node

_ALL_ENGINES = (*engines.VERSIONS, *engines.WORKERS)


def node() -> Node:
    return Node(cache.root() / "cluster")


def inside() -> bool:
    """Whether this process runs under scripts/in-cluster."""
    return node_config.MARKER.exists()


def chart_values() -> Path:
    """The file of Helm values that points the chart at the cluster's images and hub. Written at each `up`."""
    return node().home / "values.yaml"


def up(engine_names: Sequence[str] = _ALL_ENGINES) -> None:
    """Start the cluster unless it runs, and bring its images up to date."""
    with running(engine_names, stay=True):
        pass


def down() -> None:
    _refuse_inside()
    with cache.locked("cluster"):
        node().stop()


@contextlib.contextmanager
def running(engine_names: Sequence[str] = _ALL_ENGINES, *, stay: bool = False) -> Iterator[None]:
    """The cluster for the length of the block. One that was already running is left running."""
    _refuse_inside()
    if reason := machine.cannot_run_cluster():
        raise SetupError(reason)
    with contextlib.ExitStack() as cleanup:
        with cache.locked("cluster"):
            if not node().pid():
                with _step("starting the cluster"):
                    cleanup.enter_context(node().started(stay=stay))
            elif node().network != node_network.chosen():
                raise SetupError(
                    f"the cluster runs with the network {node().network}: stop it with `make cluster-down`"
                )
            _load_images(ImageStore(node()), engine_names)
            chart_values().write_text(yaml.safe_dump(_values()))
        yield


def _refuse_inside() -> None:
    if inside():
        raise SetupError("the cluster cannot be started or stopped from inside: run this without scripts/in-cluster")


def _load_images(store: ImageStore, engine_names: Sequence[str]) -> None:
    if not store.has(inputs := base_image.layer().parent.name):
        with store.replacing(base_image.SLEEPER, inputs):
            store.load(base_image.sleeper())
    _load_runtime(store, runtime_image.NAME, cache.CHECKOUT, "runtime-image")
    _load_runtime(store, f"{runtime_image.REPOSITORY}:{released.VERSION}", released.checkout(), "released-image")
    load_engines(store, engine_names)


def load_engines(store: ImageStore, engine_names: Sequence[str]) -> None:
    for engine in engine_names:
        if not store.has(inputs := engine_images.inputs(engine)):
            name = engine_images.name_of(engine)
            with _step(f"loading {name}"), store.replacing(name, inputs):
                engine_images.load(engine, store)


def _load_runtime(store: ImageStore, name: str, checkout: Path, layout_name: str) -> None:
    if not store.has(inputs := runtime_image.inputs(checkout)):
        layout = store.node.home / layout_name  # It is kept, so buildah writes only the layers that changed.
        with _step(f"building {name}"), store.replacing(name, inputs):
            runtime_image.build_with_buildah(f"oci:{layout}:latest", checkout=checkout)
            store.load_layout(name, layout)


def _values() -> dict[str, object]:
    return {
        "image": {"repository": runtime_image.REPOSITORY, "tag": runtime_image.TAG, "pullPolicy": "Never"},
        "hub": {"endpoint": node_config.HUB},
        "engines": {
            f"{name}/cpu": {
                "image": engine_images.name_of(name),
                "env": {key: value for key, value in engines.ENVIRONMENT[name].items() if key != "PYTHONPATH"},
                "extraArgs": list(engines.EXTRA_ARGS[name]),
            }
            for name in _ALL_ENGINES
        },
    }


@contextlib.contextmanager
def _step(doing: str) -> Iterator[None]:
    print(f"testbed: {doing}", file=sys.stderr)
    started = time.monotonic()
    yield
    print(f"testbed: done in {time.monotonic() - started:.0f} s", file=sys.stderr)
