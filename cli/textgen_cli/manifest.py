"""The service that a command is given: a manifest, read as the operator would read it, or just a model."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from textgen_cli import machine
from textgen_cli.console import UserError, say
from textgen_crds.manifest import Contents, ManifestError, load, load_all, parse
from textgen_crds.service import API_VERSION, KIND, NAME_LENGTH, TextGenService
from textgen_crds.uri import is_model_uri
from textgen_runtime.config.defaults import NO_DEFAULTS
from textgen_runtime.config.errors import SpecError
from textgen_runtime.config.resolve import resolve_for_pods

_REPOSITORY = re.compile(r"\w[-\w.]*/\w[-\w.]*", re.ASCII)
_SERVED_NAME = re.compile(r"[A-Za-z0-9][-\w./]{0,127}", re.ASCII)
_ACCELERATOR = re.compile(r"(?P<type>[^:]*)(:(?P<count>[0-9]{1,9}))?")
_MODEL_FORMS = "org/name, a URI such as hf://org/name, or a folder"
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
def explained(subject: str = "") -> Iterator[None]:
    """`subject` is the resource that an error is about, where a file has several."""
    try:
        yield
    except (ManifestError, SpecError) as error:
        raise UserError(f"{subject}: {error}" if subject else str(error)) from None


def read(file: Path) -> TextGenService:
    with explained():
        return load(file)


def given(
    source: str,
    engine: str | None,
    accelerator: str | None,
    *,
    python: Path | None = None,
    device_memory: str | None = None,
) -> TextGenService:
    """The service for a command's argument, which is a manifest or a model."""
    if not is_manifest(source):
        return for_model(source, engine, accelerator, python=python, device_memory=device_memory)
    _refuse_flags(source, engine, accelerator, device_memory)
    return read(Path(source))


def all_given(source: str, engine: str | None, accelerator: str | None, device_memory: str | None) -> Contents:
    """As `given`, where a manifest may have several services, and gateways."""
    if not is_manifest(source):
        return Contents([for_model(source, engine, accelerator, device_memory=device_memory)], [])
    _refuse_flags(source, engine, accelerator, device_memory)
    with explained():
        return load_all(source)


def _refuse_flags(source: str, engine: str | None, accelerator: str | None, device_memory: str | None) -> None:
    flags = {"--engine": engine, "--accelerator": accelerator, "--device-memory": device_memory}
    if unused := [flag for flag, value in flags.items() if value is not None]:
        raise UserError(f"{source} is a manifest, and says that itself: leave out {' and '.join(unused)}")


def is_manifest(source: str) -> bool:
    """A mistyped `examples/smol.yaml` is still a manifest, though a hub's `org/name` looks the same."""
    if "://" in source or _is_folder(source):
        return False
    return source.lower().endswith((".yaml", ".yml", ".json")) or bool(source and os.access(source, os.F_OK))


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
    that `python` has installed, and with no `python` the resource's default.
    """
    if is_manifest(model):
        raise UserError(f"{model} is a file, and a model is wanted here: {_MODEL_FORMS}")
    uri = _uri_of(model)
    scheme, _, repository = uri.partition("://")
    # Callers name a hub's model as they would to the bare engine.
    served_name = repository if scheme in ("hf", "modelscope") else ""
    return _service(uri, served_name, engine, accelerator, python, device_memory)


def for_served_name(name: str, engine: str, accelerator: str) -> TextGenService:
    """The service for the model that a running engine calls by this name, which may be a path on another machine."""
    uri = f"hf://{name}" if _REPOSITORY.fullmatch(name) else f"file:///{name.strip('/ ') or 'model'}"
    return _service(uri, name, engine, accelerator, None, None)


def _service(
    uri: str, served_name: str, engine: str | None, accelerator: str | None, python: Path | None, memory: str | None
) -> TextGenService:
    devices = _ACCELERATOR.fullmatch(machine.accelerator() if accelerator is None else accelerator)
    if not devices:
        raise UserError(f"--accelerator is {accelerator!r}: write a type, or a type and a count, as in nvidia:2")
    if engine is None and python:
        engine = machine.engine(python, devices["type"])
    spec = {
        "model": {"uri": uri, "servedName": served_name if _SERVED_NAME.fullmatch(served_name) else None},
        "accelerator": {"type": devices["type"], "count": devices["count"] and int(devices["count"]), "memory": memory},
        "engine": None if engine is None else {"name": engine},
    }
    try:
        return parse({"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": _name_of(uri)}, "spec": spec})
    except ManifestError as error:
        fields = "|".join(map(re.escape, _FLAGS))
        raise UserError(re.sub(fields, lambda field: _FLAGS[field[0]], str(error))) from None


def _uri_of(model: str) -> str:
    if _is_folder(model):
        return f"file://{Path(model).resolve()}".replace("%", "%25")
    if _REPOSITORY.match(model) and (model.count("/") == 1 or _is_in_a_subfolder(model)):
        return f"hf://{model}"
    if ":" not in model and (model.startswith(("/", ".", "~")) or "/" not in model):
        raise UserError(f"there is no file or folder {model!r}: a model is {_MODEL_FORMS}")
    return model


def _is_in_a_subfolder(model: str) -> bool:
    """org/name/subfolder, unless it is a mistyped path or a site's address."""
    first = model.partition("/")[0]
    return "." not in first and not _is_folder(first) and is_model_uri(f"hf://{model}")


def _is_folder(text: str) -> bool:
    return bool(text) and os.access(text, os.F_OK) and Path(text).is_dir()


def _name_of(uri: str) -> str:
    """The last part of a model's URI, made into a name that Kubernetes takes."""
    name = "-".join(re.findall("[a-z0-9]+", uri.rstrip("/").rpartition("/")[2].lower()))
    return (name if name[:1].isalpha() else f"model-{name}")[:NAME_LENGTH].rstrip("-")


def for_cluster(service: TextGenService) -> str:
    """The manifest as YAML, with only the fields that were set. What a cluster would still lack is said beside it."""
    try:
        resolve_for_pods(service, None, NO_DEFAULTS)
    except SpecError as error:
        say(f"Before you apply it: {error}")
    document = service.model_dump(mode="json", by_alias=True, exclude_unset=True)
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True)
