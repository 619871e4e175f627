"""Renders the samples of a chat template.

A template is untrusted code. The sandbox keeps it from Python's insides, but not from looping or allocating
without end, so this is called only in a process that can be killed.
"""

import contextlib
import itertools
import json

import jinja2

from textgen_runtime.models.samples import ANSWER, ARGUMENT, FUNCTION, QUESTION, THOUGHT, VALUE, Samples
from textgen_runtime.models.templating import template_environment

_LONGEST_SAMPLE = 16384
_CALL_ID = "a1b2c3d4e"  # Mistral's templates take only nine letters and digits.
_PARAMETERS = {
    "type": "object",
    "properties": {ARGUMENT: {"type": "string", "description": "A text."}},
    "required": [ARGUMENT],
}
_TOOLS = [{"type": "function", "function": {"name": FUNCTION, "description": "A tool.", "parameters": _PARAMETERS}}]
_ASKED: dict[str, object] = {"role": "user", "content": QUESTION}
_Turns = list[dict[str, object]]


def render_samples(chat: str, with_tools: str) -> Samples:
    """`with_tools` is the template for requests that have tools, which is usually the same one."""
    plain, tools = _Template(chat), _Template(with_tools)
    reasoned: dict[str, object] = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), THOUGHT)
    thinking = {"enable_thinking": True, "thinking": True}
    # Some templates take arguments only as text, and some show a call only where the content is null.
    spellings = itertools.product(("", None), ({ARGUMENT: VALUE}, json.dumps({ARGUMENT: VALUE})))
    calls = (tools.after_question(_calling(*spelling), tools=_TOOLS) for spelling in spellings)
    opening, switched_off = plain.after_question([]), plain.after_question([], **dict.fromkeys(thinking, False))
    if switched_off == opening:  # Some have no variable for that, but a word in the system message.
        switched_off = plain.after_question([], system="/no_think") or opening
    return Samples(
        opening=opening,
        opening_to_think=plain.after_question([], **thinking),
        opening_not_to_think=switched_off,
        call=next((text for text in calls if FUNCTION in text), ""),
        thought=plain.after_question([{"role": "assistant", "content": ANSWER, **reasoned}], **thinking),
    )


def _calling(content: str | None, arguments: object) -> _Turns:
    call = {"id": _CALL_ID, "type": "function", "function": {"name": FUNCTION, "arguments": arguments}}
    result: dict[str, object] = {"role": "tool", "tool_call_id": _CALL_ID, "name": FUNCTION, "content": ANSWER}
    return [{"role": "assistant", "content": content, "tool_calls": [call]}, result]


class _Template:
    def __init__(self, source: str) -> None:
        self._template: jinja2.Template | None = None
        with contextlib.suppress(Exception):
            self._template = template_environment().from_string(source)

    def after_question(self, turns: _Turns, /, system: object = None, **variables: object) -> str:
        before: _Turns = [{"role": "system", "content": system}] if system else []
        plain: _Turns = [*before, _ASKED, *turns]
        in_parts: _Turns = [{**turn, "content": [{"type": "text", "text": turn["content"] or ""}]} for turn in plain]
        given = {"bos_token": "<s>", "eos_token": "</s>", "tools": None, **variables}  # as Transformers passes them
        given["add_generation_prompt"] = plain[-1]["role"] != "assistant"
        for messages in (plain, in_parts):  # A template for images may take content only as parts.
            with contextlib.suppress(Exception):  # It can fail in any way.
                if self._template and QUESTION in (text := self._template.render(messages=messages, **given)):
                    return text.rpartition(QUESTION)[2][:_LONGEST_SAMPLE]
        return ""
