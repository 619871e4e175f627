"""What a model's weights can do: generate, embed or rerank."""

import re

from textgen_runtime.models.config import ModelConfig
from textgen_runtime.models.profile import Task

_GENERATES = re.compile(".*(ForCausalLM|ForConditionalGeneration|LMHeadModel|Chat_?Model)|ChatGLMModel")
_ENCODES = re.compile(".*(Model|ForMaskedLM|ForTextEncoding)")


def tasks_of(config: ModelConfig, *, pools: bool) -> tuple[Task, ...]:
    """Returns the tasks, the one that it was made for first. `pools` is whether Sentence Transformers saved it."""
    architecture = config.architecture or ""
    if architecture.endswith("ForSequenceClassification"):
        return ("rerank",)
    if _ENCODES.fullmatch(architecture) and not _GENERATES.fullmatch(architecture):
        return ("embed",)
    return ("embed", "generate") if pools else ("generate", "embed")
