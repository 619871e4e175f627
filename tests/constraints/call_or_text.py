"""The constraint "a call, or text", with texts that it allows and refuses, for each program that reads its grammar."""

from textgen_runtime.constraints.parse import parse
from textgen_runtime.constraints.tools import Tool, calls_or_text_constraint

_COUNT = Tool("count", '{"properties": {"x": {"type": "integer"}}, "required": ["x"]}')
_CALL = '{"tool_calls": [{"name": "count", "arguments": {"x": 1}}]}'

CALL_OR_TEXT = parse(calls_or_text_constraint([_COUNT], parallel=False))
ALLOWED = [
    "It is sunny, 晴.\n" * 30,
    'def f(): return {"tool": {}, "tool_call": {{ "tool_calls_made"}} {',
    '{ "tool_calls',
    _CALL,
    f"Let me {{see}}.\n{_CALL}",
    '{"tool' + _CALL,
    _CALL.replace("{", "{\n  ", 1),
]
REFUSED = [
    '{"tool_calls"',
    '{"tool_calls": []}',
    f"{_CALL} Done.",
    f"Well: {_CALL.replace('1', 'true')}",
    _CALL.replace("count", "erase").replace("{", "{ ", 1),
]
