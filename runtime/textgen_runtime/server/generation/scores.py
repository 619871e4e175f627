"""`choice_scores`: the answer is picked by the probability of each whole choice, and nothing is sampled.

Token by token, a mask lets a likely first token decide, however unlikely the rest of its choice is.
"""

import math
from functools import partial
from itertools import takewhile

from textgen_runtime.engines.dialect import Scoring
from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.concurrency import gather
from textgen_runtime.server.engine import scoring
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.engine.client import Engine
from textgen_runtime.server.engine.model import Model
from textgen_runtime.server.engine.scoring import Tokens
from textgen_runtime.server.generation import turn
from textgen_runtime.server.record import Attempt
from textgen_runtime.server.reply import Choice, Usage
from textgen_runtime.server.request import Conversation

_MORE_THAN_CERTAIN = math.log(1.5)  # with room for rounding


async def likeliest(
    engine: Engine, model: Model, call: EngineCall, choices: list[str], attempt: Attempt, *, spaced: bool
) -> Choice:
    """With `spaced`, a choice may follow a space. The attempt is charged for each choice before any is scored."""
    if call.has_images and engine.dialect.scoring is not Scoring.PROMPT_SPAN:
        return await _by_whole_turns(engine, model, call, choices, attempt)
    prompt, extras = await turn.before_answer(engine, model, call), turn.passed_on(call)
    in_turn = isinstance(call.prompt, Conversation)
    model.require_room(prompt, "messages" if in_turn else "prompt")
    length = len(prompt)
    if call.has_images:
        length += await engine.count(call) - len(await engine.tokenize(call))
        extras |= scoring.image_fields(call, length)
    # Vision models go on after the right word, with a full stop or a sentence, so there the turn's end would mislead.
    end = (model.end_of_turn,) if in_turn and model.end_of_turn is not None and not call.has_images else ()
    spellings = _spellings(choices, model, in_turn=in_turn) if spaced else {choice: choice for choice in choices}
    spelled = await gather(partial(turn.of_text, engine, model), list(spellings))
    meanings = {(*tokens, *end): choice for tokens, choice in zip(spelled, spellings.values(), strict=True)}
    asked = [tokens for tokens in meanings if tokens]
    attempt.usage = Usage(length * len(asked), sum(map(len, asked)))
    logprobs = await scoring.logprobs(engine, prompt, asked, extras) if asked else {}

    chances = _exclusive({tokens: logprobs.get(tokens, 0.0) for tokens in meanings})
    total = sum(chances.values())
    if math.log(total) + max(logprobs.values(), default=0) > _MORE_THAN_CERTAIN:
        remedy = "start vLLM without --logprobs-mode"
        raise ApiError(
            "engine_error", f"the engine's logprobs are not the model's own, which choice_scores needs: {remedy}"
        )
    scores = dict.fromkeys(choices, 0.0)
    for tokens, choice in meanings.items():
        scores[choice] += chances[tokens] / total
    best = max(scores, key=scores.__getitem__)
    written = min(len(tokens) for tokens, choice in meanings.items() if choice == best)
    return Choice(best, "stop", Usage(length, written), scores=scores)


async def _by_whole_turns(
    engine: Engine, model: Model, call: EngineCall, choices: list[str], attempt: Attempt
) -> Choice:
    """Scores each choice as the conversation's last message, from where these conversations part."""
    length = await engine.count(call)
    attempt.usage = Usage(length * len(choices))
    calls = [turn.answered(call, model, choice, turn.passed_on(call)) for choice in choices]
    turns = await gather(partial(scoring.of_conversation, engine), calls)
    shared = sum(1 for _ in takewhile(_one_token, zip(*turns, strict=False)))
    answers = [list(takewhile(lambda scored: scored[0] != model.end_of_turn, each[shared:])) for each in turns]
    spelled = {choice: tuple(token for token, _ in answer) for choice, answer in zip(choices, answers, strict=True)}
    chances = _exclusive({tuple(token for token, _ in each): sum(logprob for _, logprob in each) for each in answers})
    total = sum(chances[tokens] for tokens in spelled.values())
    scores = {choice: chances[tokens] / total for choice, tokens in spelled.items()}
    best = max(scores, key=scores.__getitem__)
    usage = Usage(length, max(len(spelled[best]), 1))
    return Choice(best, "stop", usage, scores=scores)


def _one_token(scored: tuple[tuple[int, float], ...]) -> bool:
    return len({token for token, _ in scored}) == 1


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
