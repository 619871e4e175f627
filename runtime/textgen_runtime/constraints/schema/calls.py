"""The constraints that tools.py builds. Each tool's schema is parsed, lowered and checked as a document of its own."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from textgen_runtime.constraints.language.charset import one_of
from textgen_runtime.constraints.language.expression import EMPTY, NOTHING, Expr, Text, alt, repeat, seq
from textgen_runtime.constraints.schema import JsonConstraint, Schema
from textgen_runtime.constraints.schema.keywords import OBJECT
from textgen_runtime.constraints.schema.rules import GrammarBuilder
from textgen_runtime.constraints.schema.strict_json import Json
from textgen_runtime.constraints.schema.values import COLON, COMMA
from textgen_runtime.constraints.tools import Offer, arguments_constraint
from textgen_runtime.constraints.types import ConstraintError

_CALLS_KEY = '"tool_calls"'
_SPACE = " \t\r\n"


class Calls(JsonConstraint):
    def __init__(self, offer: Offer) -> None:
        if not offer.tools:
            raise ConstraintError("a tool call is required, but no tool is offered: add one to tools")
        self._parallel = offer.parallel
        self._tools: dict[str, Schema] = {}
        for tool in offer.tools:
            if tool.name in self._tools:
                raise ConstraintError(f"two tools are named {tool.name!r}: give each its own name")
            with _blaming(tool.name):
                self._tools[tool.name] = parse_arguments(arguments_constraint(tool).text)

    def express(self, rules: GrammarBuilder) -> Expr:
        options = []
        for name, schema in self._tools.items():
            with _blaming(name):
                arguments = rules.share(schema.express(rules))
            options.append(seq(Text(json.dumps(name, ensure_ascii=False)), COMMA, _member("arguments", arguments)))
        call = rules.share(seq(Text("{"), _member("name", alt(*options)), Text("}")))
        return seq(Text("["), call, repeat(seq(COMMA, call), 0, None if self._parallel else 0), Text("]"))

    def judge(self, value: Json) -> str | None:
        if not isinstance(value, list) or not value or (len(value) > 1 and not self._parallel):
            return f"expected an array of {'one or more tool calls' if self._parallel else 'exactly one tool call'}"
        for call in value:
            if not isinstance(call, dict) or call.keys() != {"name", "arguments"}:
                return 'expected each tool call to be an object with just "name" and "arguments"'
            name = call["name"]
            if not isinstance(name, str) or name not in self._tools:
                return f"there is no tool named {str(name)[:80]!r}"
            if violation := self._tools[name].judge(call["arguments"]):
                return f"in the arguments of {name}: {violation}"
        return None


class CallsOrAnswer(JsonConstraint):
    def __init__(self, calls: Calls, answer: Schema) -> None:
        self._options: dict[str, JsonConstraint] = {"tool_calls": calls, "answer": answer}

    def express(self, rules: GrammarBuilder) -> Expr:
        members = (_member(key, option.express(rules)) for key, option in self._options.items())
        return seq(Text("{"), alt(*members), Text("}"))

    def judge(self, value: Json) -> str | None:
        if not isinstance(value, dict) or len(value) != 1 or not value.keys() <= self._options.keys():
            return 'expected an object with either "tool_calls" or "answer"'
        [(key, member)] = value.items()
        return self._options[key].judge(member)


class CallsOrText(JsonConstraint):
    def __init__(self, calls: Calls) -> None:
        self._calls = calls

    def express(self, rules: GrammarBuilder) -> Expr:
        plain, space = rules.share(repeat(~one_of("{"))), repeat(one_of(_SPACE))
        # After a brace, text leaves the key at some character or ends within it.
        not_the_key: Expr = NOTHING
        for at, character in reversed(list(enumerate(_CALLS_KEY))):
            other = ~one_of("{" + character + ("" if at else _SPACE))
            not_the_key = alt(EMPTY, seq(other, plain), seq(Text(character), not_the_key))
        calls = seq(Text("{"), space, _member("tool_calls", self._calls.express(rules)), Text("}"))
        return seq(plain, repeat(seq(Text("{"), space, not_the_key)), repeat(calls, 0, 1))

    def check(self, answer: str) -> str | None:
        opening = re.search(f"\\{{[{_SPACE}]*{_CALLS_KEY}", answer)
        return super().check(answer[opening.start() :]) if opening else None

    def judge(self, value: Json) -> str | None:
        if not isinstance(value, dict) or value.keys() != {"tool_calls"}:
            return 'expected an object with just "tool_calls"'
        return self._calls.judge(value["tool_calls"])


def parse_arguments(text: str) -> Schema:
    return Schema(text, OBJECT)


def parse_calls(text: str) -> JsonConstraint:
    offer = msgspec.json.decode(text, type=Offer)
    if offer.text:
        return CallsOrText(Calls(offer))
    return Calls(offer) if offer.answer is None else CallsOrAnswer(Calls(offer), Schema(offer.answer))


def _member(key: str, value: Expr) -> Expr:
    return seq(Text(f'"{key}"'), COLON, value)


@contextmanager
def _blaming(tool: str) -> Iterator[None]:
    try:
        yield
    except ConstraintError as error:
        raise ConstraintError(f"in the parameters of the tool {tool!r}: {error}") from None
