"""The manifest that a command is given, read as the operator would read it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from textgen_cli.console import UserError, say
from textgen_crds.core import EnvVar
from textgen_crds.manifest import ManifestError, load
from textgen_crds.service import TextGenService
from textgen_runtime.config.resolve import SpecError, weights_request
from textgen_runtime.protocol.weights import Inspection, ModelRequest, claim_of


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (ManifestError, SpecError) as error:
        raise UserError(str(error)) from None


def read(file: Path) -> TextGenService:
    with explained():
        return load(file)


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
