"""Keeps a request from killing vLLM on a CPU, if it has a seed or passes through a pipeline, and mends its cache.

vLLM samples after every chunk of a prompt. It discards all but the last sample, and rewinds the request's generator by
its offset. A CPU's generator has no offset and raises, which ends the engine. Switching chunks off is no way out, since
hybrid models need them. So vLLM's workers import a module that gives the generator a way to rewind. The vendor's image
has none of our files, so the command that starts vLLM writes that module.
"""

_MODULE = "textgen_seeds"

# A discarded sample comes before the reply's first token, so to rewind is to start again from the seed.
_SOURCE = """\
import torch
class Generator(torch.Generator):
    def get_offset(self): return 0
    def set_offset(self, offset): return self.manual_seed(self.initial_seed())
torch.Generator = Generator
class Extension: pass
"""

# A later stage gets the buffers for its input in the run that compiles the model, and eager mode skips that run.
_STAGES_SOURCE = """\
from vllm.distributed import get_pp_group
from vllm.v1.worker.cpu_worker import CPUWorker
class Stage(CPUWorker):
    def compile_or_warm_up_model(self):
        runner = self.model_runner
        if not get_pp_group().is_first_rank and runner.intermediate_tensors is None:
            make = runner.model.make_empty_intermediate_tensors
            runner.intermediate_tensors = make(runner.max_num_tokens, runner.model_config.dtype, runner.device)
        return super().compile_or_warm_up_model()
"""

# vLLM loads the model that it compiled before, and then calls a method that only its back end for devices has. It takes
# the error for a damaged cache, and compiles again.
_CACHE_SOURCE = """\
def load_compiled(*args, load=getattr(torch.compiler, "load_compiled_function", None), **kwargs):
    loaded = load(*args, **kwargs)
    if not hasattr(loaded._artifacts.compiled_fn, "finalize_loading"):
        loaded._artifacts.compiled_fn.finalize_loading = lambda config: None
    return loaded
torch.compiler.load_compiled_function = load_compiled
"""


def flags(stages: int) -> dict[str, str | None]:
    return {
        "--worker-extension-cls": f"{_MODULE}.Extension",
        "--worker-cls": f"{_MODULE}.Stage" if stages > 1 else None,
    }


def running(main: str, stages: int, *, keeps_cache: bool) -> list[str]:
    """Returns the arguments that run `-m main` with the module at hand. Spawned workers inherit `sys.path`."""
    source = _SOURCE + (_STAGES_SOURCE if stages > 1 else "") + (_CACHE_SOURCE if keeps_cache else "")
    script = f"""\
import pathlib, runpy, sys, tempfile
with tempfile.TemporaryDirectory() as folder:
    pathlib.Path(folder, "{_MODULE}.py").write_text({source!r})
    sys.path.append(folder)
    _, main = sys.argv.pop(1), sys.argv.pop(1)
    runpy.run_module(main, run_name="__main__", alter_sys=True)
"""
    return ["-c", script, "-m", main]
