"""A file of JSON Schemas, and asking a server for one reply under each."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import msgspec

from benchmarks.figures import BenchmarkError
from benchmarks.judging import Outcome, judge

PROMPT = "Write one short, realistic example as JSON."
MAX_TOKENS = 256
CONCURRENCY = 32


class Labelled(msgspec.Struct):
    valid: bool
    data: msgspec.Raw


class Case(msgspec.Struct):
    id: str
    schema: msgspec.Raw
    tests: list[Labelled] = []


@dataclass(frozen=True, slots=True)
class Reply:
    id: str
    outcome: Outcome
    text: str
    shortened: bool = False


@dataclass(frozen=True, slots=True)
class Run:
    replies: list[Reply]
    seconds: float

    @property
    def counts(self) -> Counter[Outcome]:
        return Counter(reply.outcome for reply in self.replies)


def read(file: Path) -> list[Case]:
    try:
        cases = msgspec.json.Decoder(Case).decode_lines(file.read_bytes())
    except (OSError, msgspec.DecodeError) as error:
        raise BenchmarkError(f"cannot read {file}: {error}") from None
    if not cases:
        raise BenchmarkError(f"{file} holds no schema")
    return cases


async def ask(url: str, cases: Sequence[Case], **fields: object) -> Run:
    """Replies are judged once the clock has stopped. `fields` go into each request, unless they are None."""
    slots = asyncio.Semaphore(CONCURRENCY)

    async def post(seed: int, schema: msgspec.Raw) -> tuple[int | None, str]:
        body = {
            "model": model,
            "messages": [{"role": "user", "content": PROMPT}],
            "max_tokens": MAX_TOKENS,
            "seed": seed,
            "response_format": {"type": "json_schema", "json_schema": {"name": "example", "schema": schema}},
            **{name: value for name, value in fields.items() if value is not None},
        }
        payload = aiohttp.BytesPayload(msgspec.json.encode(body), content_type="application/json")
        try:
            async with slots, session.post(f"{url}/v1/chat/completions", data=payload) as response:
                return response.status, await response.text()
        except (aiohttp.ClientError, TimeoutError) as error:
            return None, repr(error)

    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=1800)) as session:
        try:
            async with session.get(f"{url}/v1/models", raise_for_status=True) as listing:
                model = (await listing.json())["data"][0]["id"]
        except aiohttp.ClientError as error:
            raise BenchmarkError(f"cannot list the models at {url}: {error}") from None
        await post(0, msgspec.Raw(b'{"type": "boolean"}'))  # so that a bare engine is warm too
        began = time.monotonic()
        answers = await asyncio.gather(*(post(seed, case.schema) for seed, case in enumerate(cases)))
        seconds = time.monotonic() - began
    return Run([_reply(case, *answer) for case, answer in zip(cases, answers, strict=True)], seconds)


def _reply(case: Case, status: int | None, body: str) -> Reply:
    shortened = status == 200 and msgspec.json.decode(body)["choices"][0].get("shortened", False)
    return Reply(case.id, *judge(bytes(case.schema), status, body), shortened)
