"""Where models come from: one module for each URI scheme, imported on use, since clients are slow to load."""

import os
from importlib import import_module
from pathlib import Path

from textgen_crds.uri import advice, is_model_uri
from textgen_runtime.protocol.weights import ModelRequest, Reason
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.sources.base import PackedSource, Source

__all__ = ["PackedSource", "Source", "open_source"]

_SCHEMES = {
    "hf": ("huggingface", "HuggingFace"),
    "modelscope": ("modelscope", "ModelScope"),
    "s3": ("s3", "S3"),
    "oci": ("oci", "Oci"),
    "pvc": ("local", "LocalFolder"),
    "file": ("local", "LocalFolder"),
}


def open_source(request: ModelRequest) -> Source:
    """Checks the request, and sends nothing yet."""
    if not is_model_uri(request.uri):
        raise WeightsError(Reason.INVALID_SOURCE, f"this is no model URI: {advice(request.uri)}")
    try:
        Path.home()
    except RuntimeError:  # An arbitrary UID may have none, and ModelScope's client cannot even be imported without.
        os.environ["HOME"] = "/"
    module, name = _SCHEMES[request.uri.partition("://")[0]]
    source: Source = getattr(import_module(f"{__name__}.{module}"), name)(request)
    return source
