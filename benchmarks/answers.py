"""Asking a server for its greedy answer to each labelled example."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import aiohttp

from benchmarks.cases import CONCURRENCY, MAX_TOKENS
from benchmarks.examples import Example
from benchmarks.servers import MODEL

Wording = Literal["prompt", "restated"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer:
    score: float = 0
    text: str = ""
    failure: str = ""
    """Why there is no answer to score. A reply that was cut is a wrong answer and no failure."""
    body: str = ""
    """The response as it came."""


async def ask(
    url: str, examples: Mapping[int, Example], wording: Wording, *, scores: bool = False
) -> dict[int, Answer]:
    """Returns each example's answer under that example's key. With `scores`, requests set `choice_scores`."""
    slots = asyncio.Semaphore(CONCURRENCY)

    async def post(example: Example) -> Answer:
        request = _request(example, wording, scores)
        try:
            async with slots, session.post(f"{url}/v1/chat/completions", json=request) as response:
                return _scored(example, response.status, await response.text(), scores)
        except (aiohttp.ClientError, TimeoutError) as error:
            return Answer(failure=repr(error))

    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=600)) as session:
        return dict(zip(examples, await asyncio.gather(*map(post, examples.values())), strict=True))


def _request(example: Example, wording: Wording, scores: bool) -> dict[str, object]:
    request: dict[str, object] = {
        "model": MODEL,
        "messages": [{"role": "user", "content": example.restated if wording == "restated" else example.prompt}],
        "max_tokens": MAX_TOKENS,
        "temperature": 0,
    }
    if example.choice:
        request["structured_outputs"] = {"choice": example.choice}
    else:
        request["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "answer", "schema": example.schema},
        }
    if scores:
        request["choice_scores"] = True
    return request


def _scored(example: Example, status: int, body: str, scores: bool) -> Answer:
    if status != 200:
        return Answer(failure=f"status {status}: {body[:200]}", body=body)
    [choice] = json.loads(body)["choices"]
    text = choice["message"]["content"] or ""
    if scores and not choice.get("choice_scores"):
        return Answer(text=text, failure="the reply has no `choice_scores`", body=body)
    return Answer(score=example.score(text) if choice["finish_reason"] == "stop" else 0, text=text, body=body)
