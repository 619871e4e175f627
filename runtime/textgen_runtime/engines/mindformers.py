"""MindFormers, on our own worker."""

from textgen_runtime.engines import worker

DIALECT = worker.dialect("mindformers")
LAUNCHER = worker.launcher(
    "mindformers",
    modules=("mindspore",),
    env={"OPENBLAS_NUM_THREADS": "1"},  # NumPy runs inside MindSpore's graph, whose own threads have the cores.
)
