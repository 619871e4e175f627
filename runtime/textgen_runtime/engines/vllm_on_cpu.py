"""Keeps a request with a seed from killing vLLM on a CPU.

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

FLAGS = {"--worker-extension-cls": f"{_MODULE}.Extension"}


def running(main: str) -> list[str]:
    """Returns the arguments that run `-m main` with the module at hand. Spawned workers inherit `sys.path`."""
    script = f"""\
import pathlib, runpy, sys, tempfile
with tempfile.TemporaryDirectory() as folder:
    pathlib.Path(folder, "{_MODULE}.py").write_text({_SOURCE!r})
    sys.path.append(folder)
    _, main = sys.argv.pop(1), sys.argv.pop(1)
    runpy.run_module(main, run_name="__main__", alter_sys=True)
"""
    return ["-c", script, "-m", main]
