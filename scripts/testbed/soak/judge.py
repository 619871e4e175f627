"""What became of one request, from the bytes that its client got. Pure."""

import json
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from testbed.soak.questions import MAX_TOKENS, Question


class Outcome(StrEnum):
    GOOD = "good"
    FAILED = "failed"
    """Failed in a way that the client can tell: an error status, an error event or a broken connection."""
    FALSE = "false success"
    HUNG = "hung"


class Judgement(NamedTuple):
    outcome: Outcome
    detail: str
    """What went wrong, or a good reply's finish reason."""


@dataclass
class Received:
    status: int | None = None
    body: bytes = b""
    broke: str | None = None
    """The transport error, if the connection failed or broke."""
    overdue: bool = False
    revision: str | None = None
    """The revision that answered, if the reply came through a router."""


def judge(question: Question, got: Received) -> Judgement:
    if got.overdue:
        return Judgement(Outcome.HUNG, f"unfinished after {len(got.body)} bytes")
    if got.status != 200 or (got.broke and not question.stream):
        return Judgement(Outcome.FAILED, got.broke or f"{got.status} {got.body.decode(errors='replace')[:200]}")
    try:
        return _streamed(question, got) if question.stream else _plain(question, json.loads(got.body))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        return Judgement(Outcome.FALSE, f"a 200 that is no reply ({error!r}): {got.body[-200:]!r}")


def _plain(question: Question, reply: Any) -> Judgement:
    (choice,) = reply["choices"]
    return _finished(question, choice["message"]["content"], choice["finish_reason"], reply["usage"])


def _streamed(question: Question, got: Received) -> Judgement:
    *blocks, _unfinished = got.body.split(b"\n\n")
    data = [block.removeprefix(b"data: ") for block in blocks if not block.startswith(b":")]
    events = [json.loads(each) for each in data if each != b"[DONE]"]
    choices = [choice for event in events for choice in event.get("choices", [])]
    text = "".join(choice["delta"].get("content") or "" for choice in choices)
    reason = next((choice["finish_reason"] for choice in choices if choice["finish_reason"]), None)
    usage = next((event["usage"] for event in events if event.get("usage")), None)
    failure = next((f"error event {event['error']}" for event in events if "error" in event), got.broke)

    # A client acts on the finish chunk, so no later failure excuses a wrong one.
    finished = _finished(question, text, reason, usage) if reason else None
    if finished and finished.outcome is Outcome.FALSE:
        return finished
    if failure:
        return Judgement(Outcome.FAILED, failure)
    if not (finished and usage):
        return Judgement(Outcome.FALSE, f"the stream ended with no {'usage' if finished else 'finish'}: {text!r}")
    return finished


def _finished(question: Question, text: str, reason: str, usage: Any) -> Judgement:
    if reason == "stop" and question.may_stop_at(text):
        return Judgement(Outcome.GOOD, reason)
    tokens = usage["completion_tokens"] if usage else MAX_TOKENS
    if reason == "length" and tokens == MAX_TOKENS and question.may_be_cut_at(text):
        return Judgement(Outcome.GOOD, reason)
    return Judgement(Outcome.FALSE, f"{text!r} ended in {reason} with usage {usage}")
