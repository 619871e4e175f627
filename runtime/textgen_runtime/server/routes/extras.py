"""Request fields that the front does not know. They go on to the engine, unless they are listed here."""

import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from functools import lru_cache

import msgspec
from msgspec import Raw

from textgen_runtime.server.routes.body import read_any
from textgen_runtime.server.routes.refusals import unsupported
from textgen_runtime.server.routes.spellings import ConstraintFields

_REACHES_INTO_ENGINE = "it reaches into the engine"
_UNCHECKED = "the reply could not be checked against it"
_MISPLACED = "put a constraint in response_format or structured_outputs"
_MEDIA = "send text and images in the messages, and ask for text"
_NOT_RELAYED = "the reply has no place for what it returns"

_REFUSED = {
    **dict.fromkeys(
        (
            "chat_template",
            "custom_labels",
            "custom_logit_processor",
            "custom_params",
            "data_parallel_rank",
            "disagg_prefill_dp_rank",
            "ec_transfer_params",
            "input_embeds",
            "input_ids",
            "kv_transfer_params",
            "logits_processors",
            "lora_path",
            "prompt_embeds",
            "request_id",
            "rid",
            "routed_dp_rank",
            "session_id",
            "session_params",
            "vllm_xargs",
        ),
        _REACHES_INTO_ENGINE,
    ),
    "structural_tag": _UNCHECKED,
    **dict.fromkeys(
        ("choice", "format", "grammar", "guided_decoding", "json", "nvext", "output_config", "schema", "text"),
        _MISPLACED,
    ),
    **dict.fromkeys(("json_object", "output_format", "response_schema", "structured_output"), _MISPLACED),
    **dict.fromkeys(("choices", "output_schema", "response_json_schema"), _MISPLACED),
    **dict.fromkeys(("extra_body", "parameters", "sampling_params"), "its fields belong at the top of the body"),
    **dict.fromkeys(("functions", "function_call"), "use tools and tool_choice"),
    **dict.fromkeys(("tools", "tool_choice", "messages"), "use /v1/chat/completions"),
    "prompt": "use /v1/completions",
    "input": "use /v1/responses",
    **dict.fromkeys(("system", "instructions"), "send it as a message of the role system"),
    **dict.fromkeys(("audio", "audio_data", "image_data", "media_io_kwargs", "video_data"), _MEDIA),
    "web_search_options": "this service runs no tools, so declare a function that searches, and run it yourself",
    "moderation": "this service has no moderation model, so leave it out and check the texts yourself",
    **dict.fromkeys(("logprobs", "top_logprobs", "prompt_logprobs"), _NOT_RELAYED),
    "echo": "only /v1/completions can echo its prompt",
    "suffix": "the engines cannot fill in the middle, so write the model's own tokens for that into the prompt",
}
_REFUSED_PREFIXES = {
    "bootstrap_": _REACHES_INTO_ENGINE,
    "mm_": _MEDIA,
    "return_": _NOT_RELAYED,
}

# These are about a provider's billing, caches and records, or are hints that a model is free to ignore. They are
# dropped here because the engines differ on them: one ignores what another refuses.
_HARMLESS = frozenset(
    {
        "client_metadata",
        "metadata",
        "prediction",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "safety_identifier",
        "service_tier",
        "store",
        "stream_options",  # the front asks the engine for what it needs
        "user",
        "verbosity",
    }
)

# Clients send these values for options that they do not use.
_UNUSED: tuple[object, ...] = (None, False, "", [], {})
_ON_WHEN_EMPTY = ("web_search_options",)
_ONLY_VALUE: dict[str, object] = {"best_of": 1, "num_beams": 1, "modalities": ["text"], "skip_special_tokens": True}
_OFF_BY_DEFAULT = frozenset(
    {
        "continue_final_message",
        "ignore_eos",
        "include_stop_str_in_output",
        "min_tokens",
        "no_stop_trim",
        "stop_regex",
        "use_beam_search",
    }
)
_OTHER_NAMES = {"min_new_tokens": "min_tokens"}

# An engine ignores a field that it does not know, so a slip in one of these would quietly cost the caller a promise.
_PROMISES = (*ConstraintFields.__struct_fields__, "tool_choice", "choice_scores", "on_limit", "describe_constraint")
_NOT_LETTERS = re.compile("[^a-z]")
_BY_LETTERS = {_NOT_LETTERS.sub("", name): name for name in _PROMISES}
_LIKENESS = 0.86


def screen(unknown: dict[str, Raw]) -> dict[str, Raw]:
    passed = {}
    for name, raw in unknown.items():
        if name in _HARMLESS:
            continue
        value = read_any(raw, name[:80])
        name = _OTHER_NAMES.get(name, name)
        reason = _reason_to_refuse(name[:80])
        if value is None or (value in _UNUSED and (reason or name in _OFF_BY_DEFAULT) and name not in _ON_WHEN_EMPTY):
            continue
        if name in _ONLY_VALUE:
            if value == _ONLY_VALUE[name]:
                continue
            reason = f"leave it out, or send {msgspec.json.encode(_ONLY_VALUE[name]).decode()}"
        if reason:
            raise unsupported(name[:80], reason)
        passed[name] = raw.copy()
    return passed


def without(unknown: dict[str, Raw], *, harmless: Collection[str], refused: Mapping[str, str]) -> dict[str, Raw]:
    """The fields that are left after those that only one dialect has. `refused` gives the remedy for each."""
    for name in refused:
        if name in unknown and read_any(unknown[name], name) not in _UNUSED:
            raise unsupported(name, refused[name])
    return {name: raw for name, raw in unknown.items() if name not in harmless and name not in refused}


@lru_cache(maxsize=1024)
def _reason_to_refuse(name: str) -> str | None:
    if name in _REFUSED:
        return _REFUSED[name]
    if like := get_close_matches(_NOT_LETTERS.sub("", name.lower()), _BY_LETTERS, 1, _LIKENESS):
        return f"it is spelled {_BY_LETTERS[like[0]]}"
    snake_case = re.sub("(?<=[a-z])(?=[A-Z])|-", "_", name).lower()
    if _REFUSED.get(snake_case) in (_MISPLACED, _UNCHECKED) or snake_case.startswith("guided_"):
        return _REFUSED.get(snake_case, _UNCHECKED)
    return _REFUSED_PREFIXES.get(name[: name.find("_") + 1])
