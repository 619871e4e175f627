"""MindFormers, on our own worker."""

from textgen_runtime.engines import worker

DIALECT = worker.dialect("mindformers")
LAUNCHER = worker.launcher(
    "mindformers",
    modules=("mindspore",),
    env={
        "USE_TORCH": "0",  # MindFormers imports Hugging Face's libraries, which would import a torch that they find.
        "OPENBLAS_NUM_THREADS": "1",  # NumPy runs inside MindSpore's graph, whose own threads have the cores.
    },
)
