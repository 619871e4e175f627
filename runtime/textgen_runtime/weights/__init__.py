"""From a model's URI to a folder that an engine can load: sources, inspection and the store on disk."""

from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.steps import Fetched, fetch, inspect

__all__ = ["Fetched", "WeightsError", "fetch", "inspect"]
