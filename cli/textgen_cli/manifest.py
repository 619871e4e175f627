"""The manifest that a command is given, read as the operator would read it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from textgen_cli.console import UserError, say
from textgen_crds import ManifestError, load
from textgen_crds.core import EnvVar
from textgen_crds.service import TextGenService
from textgen_runtime.config.resolve import SpecError, weights_request
from textgen_runtime.config.weights import Inspection


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (ManifestError, SpecError) as error:
        raise UserError(str(error)) from None


def read(file: Path) -> TextGenService:
    with explained():
        return load(file)


def fetch(service: TextGenService, cache_dir: Path | None) -> tuple[Inspection, Path]:
    model = service.spec.model
    note_references("model.env", model.env)
    if model.credentials_secret_ref:
        say("model.credentialsSecretRef names a Secret, so here credentials come from the environment, as in HF_TOKEN.")
    # Before the import: hub clients read their settings as they load.
    os.environ.update({variable.name: variable.value or "" for variable in model.env if not variable.value_from})
    from textgen_cli.download import download
    from textgen_runtime.weights import WeightsError

    try:
        inspection, folder = download(weights_request(service), cache_dir)
    except WeightsError as error:
        raise UserError(str(error)) from None
    return inspection, folder


def note_references(field: str, env: Iterable[EnvVar]) -> None:
    if names := [variable.name for variable in env if variable.value_from and variable.name not in os.environ]:
        say(f"{field} takes {', '.join(names)} from a cluster. Here, set it in the environment.")
