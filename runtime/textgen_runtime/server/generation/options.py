"""Which of `choice_scores`, `on_limit` and `describe_constraint` apply to a request.

One that a preset or the defaults set applies where it can. One that the request itself sets, and that cannot apply, is
refused.
"""

from typing import NoReturn

import msgspec

from textgen_runtime.constraints.types import Constraint, Kind, Lowered
from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.generation import description, scores
from textgen_runtime.server.generation.contract import CallsOrAnswer, Contract
from textgen_runtime.server.record import Record
from textgen_runtime.server.request import Conversation, Prompt, Request, Settings

_JSON = (Kind.SCHEMA, Kind.ARGUMENTS, Kind.CALLS)
_ABOUT_TOKENS = ("logprobs", "top_logprobs")


def scored_choices(request: Request, settings: Settings, constraint: Constraint | None) -> list[str] | None:
    if not settings.choice_scores:
        return None
    if not (constraint and constraint.kind is Kind.CHOICE):
        if request.settings.choice_scores:
            _refuse("choice_scores", "needs a list of choices: send structured_outputs.choice")
        return None
    if sampling := [name for name in (*_ABOUT_TOKENS, "logit_bias") if name in request.extras]:
        _refuse("choice_scores", f"samples no token, so it cannot be combined with {sampling[0]}")
    if request.settings.enable_thinking:
        _refuse("choice_scores", "scores the choices with no thinking before them: leave enable_thinking out")
    choices = list(dict.fromkeys(msgspec.json.decode(constraint.text, type=list[str])))
    scores.require_few(choices)
    return choices


def finishes_at_limit(request: Request, settings: Settings, constraint: Constraint | None) -> bool:
    if settings.on_limit != "finish":
        return False
    if not (constraint and constraint.kind in _JSON):
        if request.settings.on_limit:
            _refuse("on_limit", 'can be "finish" only for JSON: send a schema, or a tool_choice that forces a call')
        return False
    if any(name in request.extras for name in _ABOUT_TOKENS):
        _refuse("on_limit", 'cannot be "finish" with logprobs, since a shortened answer is not the tokens sampled')
    return True


def description_for(
    prompt: Prompt, settings: Settings, contract: Contract, answer: Lowered | None, record: Record
) -> str | None:
    """What the model is told of the constraint on its answer."""
    if settings.describe_constraint is False or answer is None or (wording := _wording(contract)) is None:
        return None
    if not isinstance(prompt, Conversation):
        if settings.describe_constraint:
            record.notify("describe_constraint leaves a raw prompt as it is")
        return None
    if answer.description is None:
        record.notify("the constraint is too long to describe to the model")
        return None
    if description.is_known(answer.description, prompt):
        return None
    return wording.format(answer.description.text)


def _wording(contract: Contract) -> str | None:
    """None for a regex or a grammar, and for a forced call, whose tools are described in any case."""
    if isinstance(contract, CallsOrAnswer):
        return description.ANSWER_BESIDE_TOOLS
    return description.WORDING.get(contract.constraint.kind) if contract.constraint else None


def _refuse(field: str, reason: str) -> NoReturn:
    raise ApiError("unsupported_parameter", f"{field} {reason}", field)
