"""What a finished choice must satisfy, given the request's constraint and tools.

Where a call is required, the engine is only asked for JSON and the calls are built here. That needs no tool parser, and
engines that have one leave the arguments unconstrained unless the tool is `strict`.
"""

import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from msgspec import DecodeError, json, structs

from textgen_runtime.constraints import tools as calls
from textgen_runtime.constraints.service import Constraints
from textgen_runtime.constraints.types import Constraint
from textgen_runtime.http.errors import quoted
from textgen_runtime.server.reply import Choice
from textgen_runtime.server.request import Function, ToolCall, Tools

TextFilter = Callable[[str], str]
"""Is given each new piece of a text, and returns what has thereby become known to be the answer's."""

_FIRST_KEY = re.compile(r'\s*\{\s*"(\w+)"\s*:\s*(?=\S)')
_UNPARSED_CALL = re.compile(r'<tool_call>\s{0,32}\{\s{0,32}"name"')  # a parser leaves in the text what it cannot read
_JSON_SPACE = " \t\r\n"


class Violation(Exception):
    """Its message suits both the caller and the model."""


@dataclass(frozen=True, slots=True)
class Contract:
    """An answer under a constraint, or under none."""

    constraint: Constraint | None
    """What the engine decodes under."""

    instruction: ClassVar[str | None] = None
    """How the model is told to write calls, where the chat template is not what tells it."""

    def text_filter(self) -> TextFilter | None:
        """A new one, for one unfinished text. None if all of the text is the answer's."""
        return None

    async def settle(self, draft: Choice, checker: Constraints) -> Choice:
        """The choice as it is returned. Raises Violation."""
        if draft.finish_reason == "length":
            text_filter = self.text_filter()
            return structs.replace(draft, text=text_filter(draft.text) if text_filter else draft.text, tool_calls=[])
        if draft.tool_calls or draft.finish_reason == "tool_calls":
            raise Violation("the engine returned a tool call where none was offered")
        if self.constraint is None:
            return draft
        if not draft.text and draft.reasoning:
            # A reasoning parser files the answer under reasoning if the model did not think first.
            for answer in dict.fromkeys((draft.reasoning.removeprefix(" "), draft.reasoning)):
                if await checker.check(self.constraint, answer) is None:
                    return self.shape(structs.replace(draft, text=answer, reasoning=""))
        if violation := await checker.check(self.constraint, draft.text):
            raise Violation(violation)
        return self.shape(draft)

    def shape(self, checked: Choice) -> Choice:
        return checked


@dataclass(frozen=True, slots=True)
class NamedCall(Contract):
    name: str

    instruction = "Call this tool. Reply with only its arguments, as a JSON object."

    def text_filter(self) -> TextFilter:
        return lambda piece: ""

    def shape(self, checked: Choice) -> Choice:
        return _with_calls(checked, [calls.GeneratedCall(self.name, checked.text)])


@dataclass(frozen=True, slots=True)
class RequiredCalls(Contract):
    instruction = 'Call tools from this list. Reply with only JSON: [{"name": ..., "arguments": {...}}].'

    def text_filter(self) -> TextFilter:
        return lambda piece: ""

    def shape(self, checked: Choice) -> Choice:
        return _with_calls(checked, calls.split_calls(checked.text))


@dataclass(frozen=True, slots=True)
class CallsOrAnswer(Contract):
    instruction = (
        'You may call tools from this list. Reply with only JSON: {"tool_calls": [{"name": ..., "arguments": {...}}]} '
        'to call them, or {"answer": ...} to answer.'
    )

    def text_filter(self) -> TextFilter:
        return _AnswerFilter()

    def shape(self, checked: Choice) -> Choice:
        found = calls.split_calls_or_answer(checked.text)
        return structs.replace(checked, text=found) if isinstance(found, str) else _with_calls(checked, found)


class _AnswerFilter:
    """Lets through the value in `{"answer": ...}`, and nothing of `{"tool_calls": ...}`."""

    def __init__(self) -> None:
        self._key: str | None = None
        self._held = ""

    def __call__(self, piece: str) -> str:
        text, self._held = self._held + piece, ""
        if self._key is None:
            if not (opening := _FIRST_KEY.match(text)):
                self._held = text
                return ""
            self._key, text = opening[1], text[opening.end() :]
        if self._key != "answer":
            return ""
        known = text.rstrip(_JSON_SPACE).removesuffix("}").rstrip(_JSON_SPACE)  # that brace may be the wrapper's
        self._held = text[len(known) :]
        return known


@dataclass(frozen=True, slots=True)
class ParsedCalls(Contract):
    """Free text, or calls that the engine's parser found in it."""

    arguments: dict[str, Constraint]
    parallel: bool

    async def settle(self, draft: Choice, checker: Constraints) -> Choice:
        if draft.finish_reason == "length":
            return structs.replace(draft, tool_calls=[])
        if any(not call.function.name for call in draft.tool_calls) or _UNPARSED_CALL.search(draft.text):
            raise Violation("a tool call is not a JSON object with a name and arguments")
        made = [_unquoted(call) for call in (draft.tool_calls if self.parallel else draft.tool_calls[:1])]
        for call in made:
            name = call.function.name
            if name not in self.arguments:
                raise Violation(f"there is no tool {quoted(name)}; the tools are {', '.join(self.arguments)}")
            if violation := await checker.check(self.arguments[name], call.function.arguments):
                raise Violation(f"in the arguments of {name}: {violation}")
        return structs.replace(draft, tool_calls=made, finish_reason="tool_calls" if made else "stop")


@dataclass(frozen=True, slots=True)
class DescribedCalls(ParsedCalls):
    """The same where the parser or the template cannot do it: the front describes the tools and finds the calls."""

    guide: Constraint
    """A call, or text."""
    calls_alone: Constraint
    """For another attempt, once the model has shown that it means to call."""

    instruction = (
        'To use a tool, reply with only this JSON: {"tool_calls": [{"name": ..., "arguments": {...}}]}\n'
        "If the request needs no tool, or you have the tool's result, answer in plain text."
    )


def contract_for(answer: Constraint | None, tools: Tools, *, engine_parses: bool) -> Contract:
    """Raises ConstraintError."""
    offered = [calls.Tool(tool.name, tool.parameters) for tool in tools.offered]
    if tools.required and len(offered) == 1 and not tools.parallel:
        return NamedCall(calls.arguments_constraint(offered[0]), offered[0].name)
    if tools.required:
        return RequiredCalls(calls.calls_constraint(offered, parallel=tools.parallel))
    if answer:
        return CallsOrAnswer(calls.calls_or_answer_constraint(offered, answer, parallel=tools.parallel))
    arguments = {tool.name: calls.arguments_constraint(tool) for tool in offered}
    if engine_parses:
        return ParsedCalls(None, arguments, tools.parallel)
    guide = calls.calls_or_text_constraint(offered, parallel=tools.parallel)
    return DescribedCalls(
        None, arguments, tools.parallel, guide, calls.calls_constraint(offered, parallel=tools.parallel)
    )


def _unquoted(call: ToolCall) -> ToolCall:
    """Granite, for one, may write its arguments as a string that holds their JSON, and parsers pass that on."""
    try:
        return structs.replace(
            call, function=Function(call.function.name, json.decode(call.function.arguments, type=str))
        )
    except DecodeError:
        return call


def call_id() -> str:
    return f"call_{secrets.token_hex(12)}"


def _with_calls(checked: Choice, made: list[calls.GeneratedCall]) -> Choice:
    tool_calls = [ToolCall(call_id(), Function(call.name, call.arguments)) for call in made]
    return structs.replace(checked, text="", tool_calls=tool_calls, finish_reason="tool_calls")
