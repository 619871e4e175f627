"""Tool calls as constraints, and generated text back into calls. Pure and cheap: the front runs this inline.

Each tool's schema travels as its own text and is never pasted into a wrapping schema, so its draft, its `$id` and its
`#` references mean what they did, whatever the other tools define.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from textgen_runtime.constraints.types import Constraint, ConstraintError, Kind


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    parameters: str | None  # JSON Schema text; None means that the tool takes no arguments


@dataclass(frozen=True, slots=True)
class GeneratedCall:
    name: str
    arguments: str  # JSON text, as it was generated


@dataclass(frozen=True, slots=True)
class Offer:
    """What the text of a CALLS constraint holds."""

    tools: Sequence[Tool]
    parallel: bool
    answer: str | None = None  # the schema of an answer that may be given instead of calls
    text: bool = False  # whether free text may be given instead of calls, or before them


class _RawCall(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    arguments: msgspec.Raw


class _CallsOrAnswer(msgspec.Struct, forbid_unknown_fields=True):
    tool_calls: list[_RawCall] | msgspec.UnsetType = msgspec.UNSET
    answer: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)


def arguments_constraint(tool: Tool) -> Constraint:
    """One call's arguments: an object that satisfies the tool's parameters."""
    return Constraint(Kind.ARGUMENTS, '{"additionalProperties":false}' if tool.parameters is None else tool.parameters)


def calls_constraint(tools: Sequence[Tool], *, parallel: bool) -> Constraint:
    """`[{"name": ..., "arguments": ...}]`, with one call, or if `parallel` with one or more."""
    return _constraint(Offer(tools, parallel))


def calls_or_answer_constraint(tools: Sequence[Tool], answer: Constraint, *, parallel: bool) -> Constraint:
    """`{"tool_calls": [...]}` or `{"answer": ...}`."""
    if answer.kind is not Kind.SCHEMA:
        raise ConstraintError(
            f"tools can be combined with a JSON format but not with a {answer.kind} constraint: "
            'send a JSON Schema, or set tool_choice to "none"'
        )
    return _constraint(Offer(tools, parallel, answer.text))


def calls_or_text_constraint(tools: Sequence[Tool], *, parallel: bool) -> Constraint:
    """Any text. If it comes to `{"tool_calls"`, calls must follow, and end it."""
    return _constraint(Offer(tools, parallel, text=True))


def split_calls(text: str) -> list[GeneratedCall]:
    """The calls in a text that passed the check of `calls_constraint`. Raises ValueError for another shape."""
    return _calls(msgspec.json.decode(text, type=list[_RawCall]))


def split_calls_or_answer(text: str) -> list[GeneratedCall] | str:
    """The calls, or the answer's JSON text, in a text that passed the check of `calls_or_answer_constraint`."""
    reply = msgspec.json.decode(text, type=_CallsOrAnswer)
    if (reply.tool_calls is msgspec.UNSET) == (not reply.answer):
        raise ValueError('expected exactly one of "tool_calls" and "answer"')
    return bytes(reply.answer).decode() if reply.tool_calls is msgspec.UNSET else _calls(reply.tool_calls)


def _constraint(offer: Offer) -> Constraint:
    return Constraint(Kind.CALLS, msgspec.json.encode(offer).decode())


def _calls(calls: list[_RawCall]) -> list[GeneratedCall]:
    return [GeneratedCall(call.name, bytes(call.arguments).decode()) for call in calls]
