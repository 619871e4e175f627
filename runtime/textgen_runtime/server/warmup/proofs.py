"""Proves that the parsers and the chat template suit the model. With a wrong one, every request still gets a 200."""

import time

from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.concurrency import first
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.generation.pipeline import Pipeline
from textgen_runtime.server.record import Record
from textgen_runtime.server.reply import Choice
from textgen_runtime.server.request import Conversation, Function, Message, Request, Settings, ToolCall, Tools, ToolSpec
from textgen_runtime.server.warmup.asking import Discarding, generate
from textgen_runtime.server.warmup.errors import BadSettings, WarmupError, failure

_EASY = "Reply with only the word OK."
_TOKENS_TO_THINK = 512

# No template has these words of its own.
_QUESTION, _PURPOSE, _ARGUMENT, _RESULT = "marmalade", "lighthouse", "zanzibar", "periwinkle"
_CALL = ToolCall("a1b2c3d4e", Function("look_up", f'{{"word": "{_ARGUMENT}"}}'))
_TOOLS = Tools(
    [ToolSpec("look_up", _PURPOSE, '{"type":"object","properties":{"word":{"type":"string"}}}')], False, True
)
_TOOL_LOOP = [
    Message("user", _QUESTION),
    Message("assistant", "", tool_calls=[_CALL]),
    Message("tool", _RESULT, tool_call_id=_CALL.id),
]
_PARTS = {_PURPOSE: "the tools", _ARGUMENT: "an earlier call", _RESULT: "a call's result"}


async def require_content(pipeline: Pipeline) -> None:
    """A plain chat under the service's defaults must not end without content. One that thinks on and on passes."""
    defaults, model = pipeline.presets.defaults, pipeline.model
    if defaults.constraint or not model.has_chat_template:
        return
    limit = min(defaults.max_tokens or _TOKENS_TO_THINK, _TOKENS_TO_THINK, (model.context_length or 2**31) // 4)
    settings, listener = Settings(temperature=0, max_tokens=max(limit, 1), stop=[]), Discarding()
    try:
        choice = await first(generate(pipeline, settings, prompt=_EASY, listener=listener), listener.has_content.wait())
    except ApiError as error:
        if error.code == "context_length_exceeded":
            return  # the system prompt leaves less room than our limit
        raise failure("WarmupFailed", "a plain chat failed", error, defaults) from None
    if not isinstance(choice, Choice) or choice.text.strip() or choice.finish_reason == "length":
        return
    if choice.reasoning.strip():
        cause = "the reasoning parser took a whole answer for reasoning, so replies would have no content"
        raise BadSettings("WarmupFailed", f"{cause}: set engine.reasoningParser to none, or to the model's own")
    cause = "the model ends its turn without a word"
    raise BadSettings("WarmupFailed", f"{cause}: set model.chatTemplate to the template that it was trained with")


async def require_tools_in_prompt(pipeline: Pipeline) -> None:
    """Raises WarmupError."""
    if not pipeline.model.has_chat_template:
        return
    try:
        request = Request(prompts=[Conversation(_TOOL_LOOP)], tools=_TOOLS)
        job = await pipeline.prepare(request, Record("", "", time.monotonic()))
        prompt = await pipeline.engine.detokenize(await pipeline.engine.tokenize(job.calls[0]))
    except ApiError as error:
        if error.code == "context_length_exceeded" or not await _takes_turns(pipeline):
            return
        summary = "a tool call and its result cannot be put in a prompt: check model.chatTemplate and engine.toolParser"
        raise WarmupError("WarmupFailed", summary, f": {error.message}") from None
    if (lost := [part for word, part in _PARTS.items() if word not in prompt]) and await _takes_turns(pipeline):
        cause = f"the chat template leaves {' and '.join(lost)} out of the prompt"
        raise WarmupError("WarmupFailed", f"{cause}: set model.chatTemplate, or engine.toolParser to none")


async def _takes_turns(pipeline: Pipeline) -> bool:
    """A template for single questions, such as a safety classifier's, drops or refuses any earlier turn."""
    turns = [Message("user", _QUESTION), Message("assistant", _ARGUMENT), Message("user", _RESULT)]
    try:
        prompt = await pipeline.engine.detokenize(await pipeline.engine.tokenize(EngineCall(Conversation(turns))))
    except ApiError:
        return False
    return _QUESTION in prompt
