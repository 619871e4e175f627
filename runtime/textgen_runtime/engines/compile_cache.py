"""Where each engine puts what it compiles, and the command that keeps that from one pod to the next."""

import hashlib
import json
from collections.abc import Mapping
from importlib import resources

from textgen_runtime.engines.launch import Command

_PROGRAM = resources.files(__package__).joinpath("compile_cache_program.py").read_text(encoding="utf-8")

# Each engine moves some of these under its own root, but not in every version, nor before its first kernel.
_LIBRARIES = {
    "CUDA_CACHE_PATH": "nv",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
    "TILELANG_CACHE_DIR": "tilelang",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TRITON_CACHE_DIR": "triton",
}
FOLDERS: Mapping[str, Mapping[str, str]] = {
    "vllm": {"VLLM_CACHE_ROOT": "vllm", **_LIBRARIES},
    "sglang": {"SGLANG_CACHE_DIR": "sglang", "SGLANG_JIT_CACHE_DIR": "jit", **_LIBRARIES},
}
"""By engine, each variable with its folder in the cache. One that the image or the user sets keeps its value."""


def keeping_cache(engine: str, command: Command, *, image: str, local: str, kept: str, admin_port: int) -> Command:
    """Returns a command that runs this one on a cache in the folder `local`, which is archived in the folder `kept`."""
    key = hashlib.sha256(json.dumps([image, command.argv, command.env], sort_keys=True).encode()).hexdigest()[:20]
    settings = {"key": key, "local": local, "kept": kept, "port": str(admin_port)}
    python = command.argv[0]
    return Command(
        (python, "-c", _PROGRAM, json.dumps(settings), json.dumps(FOLDERS[engine]), *command.argv), command.env
    )
