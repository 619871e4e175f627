"""From a model's URI to a folder that an engine can load: sources, inspection and the store on disk."""

from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.steps import Fetched, fetch, inspect
from textgen_runtime.weights.usage import hold

__all__ = ["Fetched", "WeightsError", "fetch", "hold", "inspect"]
