"""Where models come from: one module for each URI scheme, imported on use, since clients are slow to load."""

import re
from importlib import import_module

from textgen_runtime.config.weights import ModelRequest, Reason
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.sources.base import Source

__all__ = ["Source", "open_source"]

_SCHEMES = {
    "hf": ("huggingface", "HuggingFace", "hf://org/name"),
    "file": ("local", "LocalFolder", "file:///path"),
}


def open_source(request: ModelRequest) -> Source:
    """Checks the request, and sends nothing yet."""
    scheme, separator, _ = request.uri.partition("://")
    if not separator or scheme not in _SCHEMES:
        raise WeightsError(Reason.INVALID_SOURCE, f"this is no model URI: write {_suggestion(request.uri)}")
    module, name, _ = _SCHEMES[scheme]
    source: Source = getattr(import_module(f"{__name__}.{module}"), name)(request)
    return source


def _suggestion(uri: str) -> str:
    if uri.startswith("/"):
        return f"file://{uri}"
    if match := re.match(r"(?:(?:https?://)?(?:huggingface|hf)\.co/)?(\w[\w.-]*/[\w.-]+)", uri):
        return f"hf://{match[1]}"
    return " or ".join(example for _, _, example in _SCHEMES.values())
