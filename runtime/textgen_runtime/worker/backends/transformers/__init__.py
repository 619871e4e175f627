"""Transformers on CPU, CUDA or ROCm: the library's own model code, over a pool of KV blocks."""

from textgen_runtime.worker.backends.transformers.loading import load

__all__ = ["load"]
