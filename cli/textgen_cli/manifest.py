"""The service that a command is given: a manifest, read as the operator would read it, or just a model."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from textgen_cli import machine
from textgen_cli.console import UserError, say
from textgen_crds.core import EnvVar
from textgen_crds.manifest import ManifestError, load, parse
from textgen_crds.service import NAME_LENGTH, TextGenService
from textgen_runtime.config.resolve import SpecError, weights_request
from textgen_runtime.protocol.weights import Inspection, ModelRequest, claim_of

_REPOSITORY = re.compile(r"\w[-\w.]*/\w[-\w.]*", re.ASCII)
_ACCELERATOR = re.compile(r"(?P<type>[^:]*)(:(?P<count>[0-9]{1,9}))?")
_FLAGS = {
    "spec.model.uri: ": "",
    "spec.engine.name: ": "--engine ",
    "spec.accelerator.type: ": "--accelerator ",
    "spec.accelerator.count: ": "--accelerator: the count ",
    "spec.accelerator.memory: ": "--device-memory: ",
    "spec.accelerator: ": "--accelerator: ",
    "spec: ": "",
}


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (ManifestError, SpecError) as error:
        raise UserError(str(error)) from None


def read(file: Path) -> TextGenService:
    with explained():
        return load(file)


def for_model(
    model: str,
    engine: str | None = None,
    accelerator: str | None = None,
    *,
    python: Path | None = None,
    device_memory: str | None = None,
) -> TextGenService:
    """The service for a model's URI, its `org/name` on Hugging Face, or its folder.

    `accelerator` is `TYPE` or `TYPE:COUNT`, and by default one of this machine's devices. The engine is by default one
    that `python` has installed, and otherwise the resource's default.
    """
    devices = _ACCELERATOR.fullmatch(machine.accelerator() if accelerator is None else accelerator)
    if not devices:
        raise UserError(f"--accelerator is {accelerator!r}: write a type, or a type and a count, as in nvidia:2")
    if engine is None and python:
        engine = machine.engine(python, devices["type"])
    uri = _uri_of(model)
    count = int(devices["count"]) if devices["count"] else None
    spec = {
        "model": {"uri": uri},
        "accelerator": {"type": devices["type"], "count": count, "memory": device_memory},
        "engine": None if engine is None else {"name": engine},
    }
    try:
        return parse({"metadata": {"name": _name_of(uri)}, "spec": spec})
    except ManifestError as error:
        raise UserError(re.sub("|".join(_FLAGS), lambda field: _FLAGS.get(field[0], field[0]), str(error))) from None


def _uri_of(model: str) -> str:
    if model and os.path.isdir(model):
        return f"file://{os.path.abspath(model)}"
    return f"hf://{model}" if _REPOSITORY.fullmatch(model) else model


def _name_of(uri: str) -> str:
    """The last part of a model's URI, made into a name that Kubernetes takes."""
    name = "-".join(re.findall("[a-z0-9]+", uri.rstrip("/").rpartition("/")[2].lower()))
    return (name if name[:1].isalpha() else f"model-{name}")[:NAME_LENGTH].rstrip("-")


def inspect(service: TextGenService) -> Inspection:
    with _reaching(service) as request:
        from textgen_runtime.weights import inspect

        return inspect(request)


def fetch(service: TextGenService, cache_dir: Path | None) -> tuple[Inspection, Path]:
    with _reaching(service) as request:
        from textgen_cli.download import download

        return download(request, cache_dir)


@contextmanager
def _reaching(service: TextGenService) -> Iterator[ModelRequest]:
    """Stands in for what a pod would be given."""
    model = service.spec.model
    if claim := claim_of(model.uri):
        raise UserError(
            f"{model.uri}: only pods can read the claim {claim.name}: "
            "on this machine, set model.uri to file:///path of a copy, or to the hub that it came from"
        )
    note_references("model.env", model.env)
    if model.credentials_secret_ref:
        say("model.credentialsSecretRef names a Secret, so here credentials come from the environment, as in HF_TOKEN.")
    # Before the import: hub clients read their settings as they load.
    os.environ.update({variable.name: variable.value or "" for variable in model.env if not variable.value_from})
    if model.ca_bundle_ref and not os.getenv("TEXTGEN_CA_BUNDLE"):
        say("model.caBundleRef names a ConfigMap. Here, set TEXTGEN_CA_BUNDLE to a file with its certificates.")
    from textgen_runtime.weights import WeightsError

    try:
        yield weights_request(service)
    except WeightsError as error:
        raise UserError(str(error)) from None


def note_references(field: str, env: Iterable[EnvVar]) -> None:
    if names := [variable.name for variable in env if variable.value_from and variable.name not in os.environ]:
        say(f"{field} takes {', '.join(names)} from a cluster. Here, set it in the environment.")
