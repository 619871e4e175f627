"""Transformers, on our own worker."""

from textgen_runtime.engines import worker

DIALECT = worker.dialect("transformers")
LAUNCHER = worker.launcher("transformers", modules=("torch",), env={})
