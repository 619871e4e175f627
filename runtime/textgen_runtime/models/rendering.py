"""Renders the samples of a chat template.

A template is a stranger's program. The sandbox keeps it from Python's insides, but not from looping or allocating
without end, so this is called only in a process that can be killed.
"""

import contextlib
import json
from collections.abc import Iterable, Mapping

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
    return Samples(
        opening=plain.after_question([[]]),
        opening_to_think=plain.after_question([[]], **thinking),
        opening_not_to_think=plain.after_question([[]], **dict.fromkeys(thinking, False)),
        call=tools.after_question(map(_calling, ({ARGUMENT: VALUE}, json.dumps({ARGUMENT: VALUE}))), tools=_TOOLS),
        thought=plain.after_question([[{"role": "assistant", "content": ANSWER, **reasoned}]], **thinking),
    )


def _calling(arguments: object) -> _Turns:
    call = {"id": _CALL_ID, "type": "function", "function": {"name": FUNCTION, "arguments": arguments}}
    result: dict[str, object] = {"role": "tool", "tool_call_id": _CALL_ID, "name": FUNCTION, "content": ANSWER}
    return [{"role": "assistant", "content": "", "tool_calls": [call]}, result]


class _Template:
    def __init__(self, source: str) -> None:
        self._template: jinja2.Template | None = None
        with contextlib.suppress(Exception):
            self._template = template_environment().from_string(source)

    def after_question(self, candidates: Iterable[_Turns], **variables: object) -> str:
        """Renders the first candidate that the template takes. Some take content only as a list of parts."""
        for turns in candidates if self._template else ():
            plain: _Turns = [_ASKED, *turns]
            in_parts: _Turns = [{**turn, "content": [{"type": "text", "text": turn["content"]}]} for turn in plain]
            for messages in (plain, in_parts):
                with contextlib.suppress(Exception):  # A template can fail in any way.
                    if QUESTION in (text := self._render(messages, variables)):
                        return text.rpartition(QUESTION)[2][:_LONGEST_SAMPLE]
        return ""

    def _render(self, messages: _Turns, variables: Mapping[str, object]) -> str:
        assert self._template
        is_open = messages[-1]["role"] != "assistant"
        given = {"bos_token": "<s>", "eos_token": "</s>", "tools": None, **variables}  # as Transformers passes them
        return self._template.render(messages=messages, add_generation_prompt=is_open, **given)
