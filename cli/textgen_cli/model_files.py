"""Inspects and fetches a service's model on this machine, with the user's environment in place of a pod's."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from textgen_cli import model_env
from textgen_cli.console import UserError, say
from textgen_crds.service import TextGenService
from textgen_runtime.config.resolve import resolve, weights_request
from textgen_runtime.protocol.weights import Inspection, ModelRequest, claim_of


def inspect(service: TextGenService) -> Inspection:
    with _reaching(service) as request:
        from textgen_runtime.weights import inspect

        return inspect(request.with_template(service.spec.model.chat_template))


def fetch(service: TextGenService, cache_dir: Path | None) -> tuple[Inspection, Path]:
    with _reaching(service) as request:
        from textgen_cli.download import download

        return download(request.with_template(service.spec.model.chat_template), cache_dir, partial(resolve, service))


@contextmanager
def in_use(service: TextGenService, cache_dir: Path | None) -> Iterator[tuple[Inspection, Path]]:
    """Fetches the model, and keeps `textgen cache remove` from it until the block ends."""
    inspection, folder = fetch(service, cache_dir)
    from textgen_runtime.weights import WeightsError, hold

    try:
        with hold(folder):
            yield _profiled_afresh(service, inspection, folder), folder
    except WeightsError as error:
        raise UserError(str(error)) from None


def _profiled_afresh(service: TextGenService, stored: Inspection, folder: Path) -> Inspection:
    """The store's profile may be of another release, or of another chat template."""
    from textgen_runtime.weights import inspect

    here = ModelRequest(uri=folder.as_uri(), format=weights_request(service).format)
    fresh = inspect(here.with_template(service.spec.model.chat_template))
    return stored.model_copy(update={"profile": fresh.profile, "dimensions": fresh.dimensions})


@contextmanager
def _reaching(service: TextGenService) -> Iterator[ModelRequest]:
    """Yields the request for the model, once the environment has what a pod would be given."""
    model = service.spec.model
    if claim := claim_of(model.uri):
        raise UserError(
            f"{model.uri}: only pods can read the claim {claim.name}: "
            "on this machine, set model.uri to file:///path of a copy, or to the hub that it came from"
        )
    model_env.note_references("model.env", model.env)
    if model.credentials_secret_ref:
        say("model.credentialsSecretRef names a Secret, so here credentials come from the environment, as in HF_TOKEN.")
    endpoint = model_env.apply(model)  # before the import: hub clients read their settings as they load
    if model.ca_bundle_ref and not os.getenv("TEXTGEN_CA_BUNDLE"):
        say("model.caBundleRef names a ConfigMap. Here, set TEXTGEN_CA_BUNDLE to a file with its certificates.")
    from textgen_runtime.weights import WeightsError

    try:
        request = weights_request(service)
        yield request.model_copy(update={"endpoint": endpoint}) if endpoint and not request.endpoint else request
    except WeightsError as error:
        raise UserError(str(error)) from None
