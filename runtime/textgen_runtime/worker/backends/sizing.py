"""From what a device can hold, and what the user asked for, to a back end's limits."""

import logging
import math

from textgen_runtime.worker.backend import Limits, Options, StartError

_UNSTATED_CONTEXT = 2048

_log = logging.getLogger(__name__)


def limits_for(
    options: Options,
    *,
    vocabulary: int,
    trained_context: int | None,
    cache_tokens: int,
    batch: int,
    block_size: int,
    prefill_chunk: int,
) -> Limits:
    """`cache_tokens` and `batch` are the back end's own choices, which the options override."""
    context = options.max_model_len or trained_context or _UNSTATED_CONTEXT
    if trained_context and context > trained_context:
        raise StartError(f"the model's context is {trained_context} tokens, not {context}: lower engine.maxModelLen")
    batch = options.max_num_seqs or batch
    blocks = min((options.kv_cache_tokens or cache_tokens) // block_size, batch * math.ceil(context / block_size))
    if blocks < 1:
        raise StartError("no memory is left for a KV cache: use a smaller model, or raise engine.memoryFraction")
    if (room := blocks * block_size) < context:
        if options.max_model_len:
            raise StartError(
                f"the KV cache holds {room} tokens, and one request may have {context}: "
                "lower engine.maxModelLen, or give --kv-cache-tokens in engine.extraArgs"
            )
        _log.warning("The KV cache holds %d tokens, so the model's context of %d is cut to that.", room, context)
        context = room
    return Limits(
        vocabulary=vocabulary,
        context=context,
        batch=batch,
        blocks=blocks,
        block_size=block_size,
        prefill_chunk=prefill_chunk,
    )
