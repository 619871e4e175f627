"""Rewrites weights in the format that an engine reads: `plan` decides at inspection, and `convert` does it in fetch."""

from textgen_runtime.weights.conversion.planning import Conversion, plan
from textgen_runtime.weights.conversion.running import convert

__all__ = ["Conversion", "convert", "plan"]
