"""What a request means in the model's own terms: the tokens of its prompt, and how its reply is to be read."""

import contextlib
import json
from pathlib import Path

import msgspec

from textgen_runtime.http.errors import ApiError
from textgen_runtime.worker.api.requests import ChatRequest, CompletionRequest, Message
from textgen_runtime.worker.backend import StartError
from textgen_runtime.worker.text import tokenizer
from textgen_runtime.worker.text.folder import Folder
from textgen_runtime.worker.text.reader import THINKING_TAGS, Reading, ThinkingTokens
from textgen_runtime.worker.text.template import ChatTemplate, TemplateError

_PROMPT_ENDING = 8  # tokens: a tag, and the line breaks after it
# Marks the end of a message that is to be continued. Its own text will not do: "<" is also in the closing tag.
_CONTINUE_HERE = "TEXTGEN_CONTINUES_HERE"
# Tokenizing takes about 200 times a text's size in memory. Prose has about 4 bytes for each token.
_BYTES_PER_TOKEN, _ALWAYS_TOKENIZED_BYTES = 16, 2**20


class TextSide:
    """All of a model but its weights. It loads before them, so that a fault in it shows at once."""

    def __init__(self, path: Path, template: Path | None, *, tools: bool, reasoning: bool) -> None:
        self.folder = folder = Folder.read(path)
        self.tokenizer = tokenizer.load(folder)
        self.template = ChatTemplate(folder, template, self.tokenizer.named)
        self.tools = tools
        added = self.tokenizer.added
        if reasoning and not all(tag in added for tag in THINKING_TAGS):
            raise StartError("the model has no tokens <think> and </think>: set engine.reasoningParser: none")
        self.thinking = ThinkingTokens(*(added[tag] for tag in THINKING_TAGS)) if reasoning else None
        listed, named = folder.generation.eos_token_id, self.tokenizer.named.get("eos_token")
        self.ends = {listed} if isinstance(listed, int) else set(listed or ())
        if named and named in added:
            self.ends.add(added[named])

    def prompt(self, request: ChatRequest | CompletionRequest, context: int) -> list[int]:
        """It may have more tokens than `context`, but a text that is many times too long is refused."""
        text = self._conversation(request) if isinstance(request, ChatRequest) else request.prompt
        if isinstance(text, list):
            return text
        if (size := len(text.encode())) > max(_BYTES_PER_TOKEN * context, _ALWAYS_TOKENIZED_BYTES):
            raise too_long(context, f"the prompt has {size} bytes")
        # A chat template writes the opening token itself.
        wanted = request.add_special_tokens
        return self.tokenizer.encode(
            text, add_special_tokens=isinstance(request, CompletionRequest) if wanted is None else wanted
        )

    def reading(self, request: ChatRequest | CompletionRequest, prompt: list[int]) -> Reading:
        thinking, opened, tools = None, False, False
        if isinstance(request, ChatRequest):
            tools = bool(request.tools) and request.tool_choice == "auto"
            if tools and not self.tools:
                raise ApiError("invalid_request", "tool_choice auto needs engine.toolParser: hermes", "tool_choice")
            ending = self.tokenizer.decode(prompt[-_PROMPT_ENDING:]).rstrip()
            declined = ending.endswith(THINKING_TAGS[1]) or request.chat_template_kwargs.get("enable_thinking") is False
            opened = bool(self.thinking) and ending.endswith(THINKING_TAGS[0])
            thinking = self.thinking if opened or not declined else None
        return Reading(
            stops=[request.stop] if isinstance(request.stop, str) else request.stop or (),
            keep_stop=request.include_stop_str_in_output,
            tools=tools,
            thinking=thinking,
            prompt_opened_thinking=opened,
            verbatim=request.structured_outputs is not None,
        )

    def _conversation(self, request: ChatRequest) -> str:
        continuing = request.continue_final_message
        if continuing and request.add_generation_prompt:
            raise ApiError("invalid_request", "continue_final_message excludes add_generation_prompt")
        variables = {
            **({"reasoning_effort": request.reasoning_effort} if request.reasoning_effort else {}),
            "tools": request.tools,
            "documents": request.documents,
            "add_generation_prompt": not continuing and request.add_generation_prompt is not False,
            **request.chat_template_kwargs,
        }
        messages = [_for_template(message) for message in request.messages]
        if continuing:
            messages[-1]["content"] = f"{messages[-1]['content']}{_CONTINUE_HERE} "
        try:
            text = self.template.render(messages, variables)
        except TemplateError as problem:
            raise ApiError("invalid_request", str(problem), "messages") from None
        if not continuing:
            return text
        before, mark, after = text.rpartition(_CONTINUE_HERE)
        if not (mark and request.messages[-1].content):
            raise ApiError("invalid_request", "continue_final_message needs a last message that has text", "messages")
        return before if after.startswith(" ") else before.rstrip()  # some templates trim a message


def _for_template(message: Message) -> dict[str, object]:
    """Templates expect a call's arguments as an object, where the API has them as JSON text."""
    if isinstance(message.content, list):
        raise ApiError(
            "unsupported_parameter", "it takes only text: images need engine.name vllm or sglang", "messages"
        )
    shown = {"content": "", **msgspec.to_builtins(message)}
    for call in shown.get("tool_calls", ()):
        call["type"] = "function"
        with contextlib.suppress(ValueError, RecursionError):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"] or "{}")
    return shown


def too_long(context: int, cause: str) -> ApiError:
    message = f"this model's maximum context length is {context} tokens, but {cause}: shorten the prompt or the reply"
    return ApiError("context_length_exceeded", message, "messages")
