"""Which of `choice_scores`, `on_limit` and `describe_constraint` apply to a request.

One that a preset or the defaults set applies where it can. One that the request itself sets, and that cannot apply, is
refused.
"""

from typing import NoReturn

import msgspec

from textgen_runtime.constraints.types import Constraint, Kind, Lowered
from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.generation import description
from textgen_runtime.server.generation.contract import CallsOrAnswer, Contract
from textgen_runtime.server.record import Record
from textgen_runtime.server.request import Conversation, Prompt, Request, Settings, has_images

_JSON = (Kind.SCHEMA, Kind.ARGUMENTS, Kind.CALLS)
_MAX_SCORED = 100
_MAX_SCORED_CHARACTERS = 8000
_MAX_PURPOSE = 2000
_ABOUT_TOKENS = ("logprobs", "top_logprobs")


def scored_choices(
    request: Request, settings: Settings, constraint: Constraint | None, record: Record
) -> list[str] | None:
    if not settings.choice_scores:
        return None
    asked = bool(request.settings.choice_scores)
    if not (constraint and constraint.kind is Kind.CHOICE):
        if asked:
            _refuse("choice_scores", "needs a list of choices: send structured_outputs.choice")
        return None
    choices = list(dict.fromkeys(msgspec.json.decode(constraint.text, type=list[str])))
    if sampling := _first_set(request, *_ABOUT_TOKENS, "logit_bias"):
        obstacle = f"samples no token, so it cannot be combined with {sampling}"
    elif request.settings.enable_thinking:
        obstacle = "scores the choices with no thinking before them, so it cannot be combined with enable_thinking"
    elif len(choices) > _MAX_SCORED or sum(map(len, choices)) > _MAX_SCORED_CHARACTERS:
        obstacle = f"takes at most {_MAX_SCORED} choices, of {_MAX_SCORED_CHARACTERS:,} characters in all"
    else:
        return choices
    _pass_over("choice_scores", obstacle, record, asked=asked)
    return None


def finishes_at_limit(request: Request, settings: Settings, constraint: Constraint | None, record: Record) -> bool:
    if settings.on_limit != "finish":
        return False
    asked = bool(request.settings.on_limit)
    if not (constraint and constraint.kind in _JSON):
        if asked:
            _refuse("on_limit", 'can be "finish" only for JSON: send a schema, or a tool_choice that forces a call')
        return False
    if _first_set(request, *_ABOUT_TOKENS):
        obstacle = 'cannot be "finish" with logprobs, since a shortened answer is not the tokens that were sampled'
        _pass_over("on_limit", obstacle, record, asked=asked)
        return False
    return True


def description_for(
    prompt: Prompt, purpose: str, settings: Settings, contract: Contract, answer: Lowered | None, record: Record
) -> str | None:
    """What the model is told of the constraint on its answer."""
    if settings.describe_constraint is False or answer is None or (wording := _wording(contract)) is None:
        return None
    if not isinstance(prompt, Conversation):
        if settings.describe_constraint:
            record.notify("describe_constraint leaves a raw prompt as it is")
        return None
    lines = [purpose[:_MAX_PURPOSE]] if purpose else []
    if answer.description is None:
        record.notify("the constraint is too long to describe to the model")
    elif not (description.is_known(answer.description, prompt) or _would_mislead(prompt, settings, contract)):
        lines.append(wording.format(answer.description.text))
    return "\n".join(lines) or None


def _would_mislead(prompt: Conversation, settings: Settings, contract: Contract) -> bool:
    """Shown an outline, a small vision model answers with its first value, whatever the image shows."""
    schema = contract.constraint
    if settings.describe_constraint or schema is None or schema.kind is not Kind.SCHEMA:
        return False
    return has_images(prompt.messages) and '"description"' not in schema.text


def _wording(contract: Contract) -> str | None:
    """None for a regex or a grammar, and for a forced call, whose tools are described in any case."""
    if isinstance(contract, CallsOrAnswer):
        return description.ANSWER_BESIDE_TOOLS
    return description.WORDING.get(contract.constraint.kind) if contract.constraint else None


def _first_set(request: Request, *extras: str) -> str | None:
    return next((name for name in extras if bytes(request.extras.get(name, b"{}")) not in (b"{}", b"false")), None)


def _pass_over(field: str, reason: str, record: Record, *, asked: bool) -> None:
    if asked:
        _refuse(field, reason)
    record.notify(f"{field} {reason}")


def _refuse(field: str, reason: str) -> NoReturn:
    raise ApiError("unsupported_parameter", f"{field} {reason}", field)
