"""MindFormers on Ascend or CPU. Both run the same graphs on a paged KV cache, and differ in three attention kernels."""

from textgen_runtime.worker.backends.mindformers.loading import load

__all__ = ["load"]
