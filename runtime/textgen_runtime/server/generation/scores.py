"""`choice_scores`: the answer is picked by the probability of each whole choice, and nothing is sampled.

Token by token, a mask lets a likely first token decide, however unlikely the rest of its choice is.
"""

import math
from functools import partial

from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.concurrency import gather
from textgen_runtime.server.engine import scoring
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.engine.client import Engine
from textgen_runtime.server.engine.model import Model
from textgen_runtime.server.engine.scoring import Tokens
from textgen_runtime.server.generation import turn
from textgen_runtime.server.reply import Choice, Usage
from textgen_runtime.server.request import Conversation

MAX_CHOICES = 100
MAX_CHARACTERS = 8000


def require_few(choices: list[str]) -> None:
    size = sum(map(len, choices))
    if len(choices) > MAX_CHOICES or size > MAX_CHARACTERS:
        raise ApiError(
            "invalid_request",
            f"choice_scores takes at most {MAX_CHOICES} choices of {MAX_CHARACTERS:,} characters in all, and these are "
            f"{len(choices):,} of {size:,}: send fewer, or leave choice_scores out",
            "choice_scores",
        )


async def likeliest(engine: Engine, model: Model, call: EngineCall, choices: list[str], *, spaced: bool) -> Choice:
    """With `spaced`, a choice may follow a space."""
    prompt = await turn.before_answer(engine, model, call)
    in_turn = isinstance(call.prompt, Conversation)
    end = (model.end_of_turn,) if in_turn and model.end_of_turn is not None else ()
    spellings = _spellings(choices, model, in_turn=in_turn) if spaced else {choice: choice for choice in choices}
    spelled = await gather(partial(turn.of_text, engine, model), list(spellings))
    meanings = {(*tokens, *end): choice for tokens, choice in zip(spelled, spellings.values(), strict=True)}
    asked = [tokens for tokens in meanings if tokens]
    logprobs = await scoring.logprobs(engine, prompt, asked, turn.passed_on(call)) if asked else {}

    chances = _exclusive({tokens: logprobs.get(tokens, 0.0) for tokens in meanings})
    total = sum(chances.values())
    scores = dict.fromkeys(choices, 0.0)
    for tokens, choice in meanings.items():
        scores[choice] += chances[tokens] / total
    best = max(scores, key=scores.__getitem__)
    written = min(len(tokens) for tokens, choice in meanings.items() if choice == best)
    return Choice(best, "stop", Usage(len(prompt), written), scores=scores)


def _spellings(choices: list[str], model: Model, *, in_turn: bool) -> dict[str, str]:
    """Each text that the model might write, with the choice that it stands for."""
    plain = {choice: choice for choice in choices}
    spaced = {f" {choice}": choice for choice in choices}
    if not in_turn:
        return spaced | plain
    return spaced if model.opens_with_space else plain


def _exclusive(logprobs: dict[Tokens, float]) -> dict[Tokens, float]:
    """Relative chances. With no end token, `New` would count all that goes on to `New York`, so that is taken off."""
    highest = max(logprobs.values())
    chances: dict[Tokens, float] = {}
    for tokens in sorted(logprobs, key=len, reverse=True):
        longer = sum(chance for other, chance in chances.items() if other[: len(tokens)] == tokens)
        chances[tokens] = max(math.exp(logprobs[tokens] - highest) - longer, 0.0)
    return chances
