"""What the load asks, and which answers are right, by libraries that the product does not check with.

No constraint admits a beginning of one of its answers, so an answer that was cut is a wrong one.
"""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import jsonschema
import lark

MAX_TOKENS = 32

_LABELS = ["正面", "负面", "中性"]
_CODE = r"[A-Z]{2}-[0-9]{4}\."
_CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Rome"]}, "rank": {"type": "integer", "minimum": 1, "maximum": 9}},
    "required": ["city", "rank"],
    "additionalProperties": False,
}
_CITIES = [f'{{"city":"{city}","rank":{rank}}}' for city in ("Paris", "Rome") for rank in range(1, 10)]
_SUM = """
start: term "+" term "=?"
term: DIGIT | "(" DIGIT "*" DIGIT ")"
DIGIT: /[0-9]/
"""
_SUM_PARSER = lark.Lark(_SUM)


@dataclass(frozen=True)
class Question:
    kind: str
    prompt: str
    fields: Mapping[str, object]
    may_stop_at: Callable[[str], object]
    """Whether this text is a whole answer."""
    stream: bool

    @property
    def name(self) -> str:
        return f"{'streamed' if self.stream else 'plain'} {self.kind}"

    def may_be_cut_at(self, text: str) -> bool:
        """Whether the token limit explains this text. The other constraints' answers are far too short to meet it."""
        if self.kind == "schema":  # in white space
            return any(city.startswith("".join(text.split())) for city in _CITIES) and "{" in text
        return self.kind == "text" and len(text) >= MAX_TOKENS  # In English a token is at least one character.

    def body(self) -> dict[str, object]:
        streaming = {"stream": True, "stream_options": {"include_usage": True}} if self.stream else {}
        messages = [{"role": "user", "content": self.prompt}]
        return {"messages": messages, "max_tokens": MAX_TOKENS, **self.fields, **streaming}


def _is_city(text: str) -> bool:
    try:
        jsonschema.validate(json.loads(text), _CITY)
    except (ValueError, jsonschema.ValidationError):
        return False
    return True


def _is_sum(text: str) -> bool:
    try:
        _SUM_PARSER.parse(text)
    except lark.LarkError:
        return False
    return True


_AS_CITY = {"type": "json_schema", "json_schema": {"name": "city", "schema": _CITY}}

QUESTIONS = (
    *(
        question
        for stream in (False, True)
        for question in (
            Question("choice", "这家店很好。", {"guided_choice": _LABELS}, _LABELS.__contains__, stream),
            Question("regex", "Give a product code.", {"guided_regex": _CODE}, re.compile(_CODE).fullmatch, stream),
            Question("schema", "Rank a city.", {"response_format": _AS_CITY}, _is_city, stream),
            Question("grammar", "Set a sum.", {"guided_grammar": _SUM}, _is_sum, stream),
        )
    ),
    # It can end only at the token limit, which is how a free text is known to be whole.
    Question("text", "Tell a long story.", {"ignore_eos": True, "temperature": 0}, lambda _: False, stream=True),
)
