"""Which of a repository's files make a LoRA adapter."""

from collections.abc import Mapping

from textgen_runtime.protocol.weights import Reason
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.selection import Selection

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


def select_adapter(listing: Mapping[str, ModelFile]) -> Selection:
    """Takes nothing else: an engine would unpickle other weights, and the tokenizer is always the model's."""
    if CONFIG in listing and WEIGHTS in listing:
        return Selection([listing[WEIGHTS]], [listing[CONFIG]])
    folders = sorted(name.removesuffix(f"/{CONFIG}") for name in listing if name.endswith(f"/{CONFIG}"))
    if CONFIG in listing:
        cause = f"it has no {WEIGHTS}, and pickled weights are not loaded: save it with peft's safe_serialization"
    elif folders:
        cause = f"its adapter is in a subfolder: add {' or '.join(f'/{each}' for each in folders[:5])} to its uri"
    elif "config.json" in listing:
        cause = f"it is a whole model, with no {CONFIG}: serve it as a service of its own"
    else:
        cause = f"it has no {CONFIG}: name the folder that peft saved"
    raise WeightsError(Reason.UNUSABLE_MODEL, cause)
