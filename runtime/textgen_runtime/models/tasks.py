"""What a model's weights can do: generate, embed or rerank, or nothing that has a route here."""

import re

from textgen_runtime.models.config import ModelConfig
from textgen_runtime.models.profile import Task

_GENERATES = re.compile(".*(ForCausalLM|ForConditionalGeneration|LMHeadModel|Chat_?Model)|ChatGLMModel")
_BIDIRECTIONAL = re.compile("(?i)bert|mpnet|electra|ForMaskedLM")
_ENCODERS = re.compile(f"{_BIDIRECTIONAL.pattern}|clip|siglip")
_BARE = re.compile(".*(Model|ForMaskedLM|ForTextEncoding)")
_RANKS = re.compile(".*(ForSequenceClassification|ForRanking)")
_OTHER_WORK = {
    "Whisper.*|Moonshine.*|Parakeet.*|Wav2Vec2.*|.*(ASR|ForCTC|SpeechSeq2Seq|SpeechToText).*": "transcribes speech",
    "Vits.*|Bark.*|Musicgen.*|Csm.*|.*(TTS|ToSpeech|ToWaveform).*": "makes sound",
    ".*For(Audio|Image|Video|Token)Classification.*": "is a classifier",
    ".*(ForObjectDetection|Segmentation|ForDepthEstimation)": "analyses images without text",
    ".*ForQuestionAnswering|.*(RewardModel|ForRewardModeling)": "gives scores, not text",
}


def tasks_of(config: ModelConfig, *, pools: bool, chats: bool) -> tuple[Task, ...]:
    """Returns the tasks, the one that it was made for first.

    `pools` is whether it comes with a pooling step, and `chats` whether with a chat template.
    """
    architecture = config.architecture or ""
    if _RANKS.fullmatch(architecture):
        return ("rerank",)
    has_no_head = _BARE.fullmatch(architecture) and not _GENERATES.fullmatch(architecture)
    if has_no_head and _ENCODERS.search(architecture):
        return ("embed",)
    # A bare name may also be that of a chat model with an image or sound encoder before it.
    embeds = pools or (has_no_head and not (chats and config.is_multimodal))
    return ("embed", "generate") if embeds else ("generate", "embed")


def reads_at_once(architecture: str | None) -> bool:
    """Whether it is an encoder such as BERT, which sees its whole input in one pass and so has nothing to cache."""
    return bool(architecture and _BIDIRECTIONAL.search(architecture) and not _GENERATES.fullmatch(architecture))


def other_work(config: ModelConfig) -> str | None:
    """Says what the model does instead, if it has none of our tasks."""
    name = config.architecture or (config.model_type or "it").title()
    if work := next((work for pattern, work in _OTHER_WORK.items() if re.fullmatch(pattern, name)), None):
        return f"{name} {work}"
    if config.is_encoder_decoder:
        return f"{name} is an encoder-decoder model, which no engine here runs"
    if name.endswith("ForSequenceClassification") and config.labels > 1:
        return f"{name} is a classifier with {config.labels} labels, where a reranker has one"
    return None
