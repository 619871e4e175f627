"""Measures guided decoding on a file of JSON Schemas.

Each line of the file is {"id": ..., "schema": ..., "tests": [{"valid": true, "data": ...}, ...]}; `tests` is optional.
With no URL, this parses and lowers each schema and checks its labelled instances. With URLs, it asks a bare engine, or
the front, or both in turn, for one reply under each schema. Replies are judged by the `jsonschema` package, which
shares no code with the front's check.
"""

import argparse
import asyncio
import json
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass
from decimal import Decimal
from enum import StrEnum
from pathlib import Path
from typing import Any, NoReturn

import aiohttp
import jsonschema
import msgspec
import referencing

from textgen_runtime.constraints.parse import parse
from textgen_runtime.constraints.types import Constraint, ConstraintError, Kind

PROMPT = "Write one short, realistic example as JSON."


class Labelled(msgspec.Struct):
    valid: bool
    data: msgspec.Raw


class Case(msgspec.Struct):
    id: str
    schema: msgspec.Raw
    tests: list[Labelled] = []


class Outcome(StrEnum):
    VALID = "valid"
    TRUNCATED = "truncated"
    REFUSED = "refused"
    SILENTLY_INVALID = "silently invalid"
    VIOLATION = "422"
    SERVER_ERROR = "5xx"
    NO_REPLY = "no reply"
    UNJUDGED = "unjudged"  # the reference cannot read the schema


@dataclass(frozen=True)
class Reply:
    id: str
    outcome: Outcome
    text: str
    attempts: int = 1


@dataclass(frozen=True)
class Report:
    figures: dict[str, float]
    details: list[dict[str, Any]]


def reference(schema_text: str | bytes) -> Callable[[str], bool]:
    """Whether a text is strict JSON that satisfies the schema, in the schema's draft and with formats asserted."""
    schema = json.loads(schema_text, parse_float=Decimal)
    draft: Any = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    formats = jsonschema.Draft202012Validator.FORMAT_CHECKER
    validator = draft(schema, format_checker=formats, registry=referencing.Registry())
    whole_is_integer = draft is not jsonschema.Draft4Validator

    def number(text: str) -> int | Decimal:  # the package knows that 1.0 is an integer only if it is a float
        exact = Decimal(text)
        return int(exact) if whole_is_integer and exact.adjusted() < 400 and exact == int(exact) else exact

    def members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return dict(pairs) if len(dict(pairs)) == len(pairs) else refuse("a repeated key")

    def refuse(what: str) -> NoReturn:
        raise ValueError(what)

    def is_valid(text: str) -> bool:
        try:
            value = json.loads(text, parse_float=number, parse_constant=refuse, object_pairs_hook=members)
        except ValueError:
            return False
        return bool(validator.is_valid(value))

    return is_valid


def offline(cases: list[Case]) -> Report:
    details: list[dict[str, Any]] = []
    milliseconds, instances = [], 0
    for case in cases:
        began = time.process_time()
        try:
            parsed = parse(Constraint(Kind.SCHEMA, bytes(case.schema).decode()))
            parsed.lower()
        except ConstraintError as error:
            details.append({"id": case.id, "outcome": "refused", "text": str(error)})
            continue
        milliseconds.append(1000 * (time.process_time() - began))
        instances += len(case.tests)
        for test in case.tests:
            complaint = parsed.check(text := bytes(test.data).decode())
            if (complaint is None) != test.valid:
                outcome = "wrongly failed" if test.valid else "wrongly passed"
                details.append({"id": case.id, "outcome": outcome, "text": complaint or text})
    counts = Counter(detail["outcome"] for detail in details)
    figures = {
        "schemas": len(cases),
        "accepted": len(milliseconds),
        "labelled instances": instances,
        "wrongly passed": counts["wrongly passed"],
        "wrongly failed": counts["wrongly failed"],
        "median ms to lower": round(statistics.median(milliseconds or [0]), 1),
        "most ms to lower": round(max(milliseconds, default=0), 1),
    }
    return Report(figures, details)


class Journal:
    """One side's replies, written as they come, so that a run which is cut short can be taken up again."""

    def __init__(self, folder: Path | None, side: str) -> None:
        self._path = folder / f"{side}.jsonl" if folder else None
        written = self._path.read_bytes() if self._path and self._path.exists() else b""
        self.replies = {reply.id: reply for reply in msgspec.json.Decoder(Reply).decode_lines(written)}

    def add(self, reply: Reply) -> None:
        self.replies[reply.id] = reply
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                file.write(msgspec.json.encode(reply) + b"\n")


async def online(cases: list[Case], url: str, journal: Journal, options: argparse.Namespace) -> Report:
    pending = [case for case in cases if case.id not in journal.replies]
    seats = asyncio.Semaphore(options.concurrency)
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=600)) as session:
        async with session.get(f"{url}/v1/models", raise_for_status=True) as response:
            model = (await response.json())["data"][0]["id"]

        async def ask(case: Case) -> Reply:
            body = {
                "model": model,
                "messages": [{"role": "user", "content": PROMPT}],
                "max_tokens": options.max_tokens,
                "temperature": options.temperature,
                "seed": 0,
                "response_format": {"type": "json_schema", "json_schema": {"name": "example", "schema": case.schema}},
            }
            payload = aiohttp.BytesPayload(msgspec.json.encode(body), content_type="application/json")
            try:
                async with seats, session.post(f"{url}/v1/chat/completions", data=payload) as response:
                    outcome, text = judge(case, response.status, await response.text())
                    return Reply(case.id, outcome, text, int(response.headers.get("X-TextGen-Attempts", 1)))
            except (aiohttp.ClientError, TimeoutError) as error:
                return Reply(case.id, Outcome.NO_REPLY, repr(error))

        async def record(case: Case) -> None:
            journal.add(await ask(case))

        await ask(Case("warm-up", msgspec.Raw(b'{"type": "boolean"}')))
        began = time.monotonic()
        await asyncio.gather(*map(record, pending))
        seconds = time.monotonic() - began
    replies = [journal.replies[case.id] for case in cases]
    counts = Counter(reply.outcome for reply in replies)
    figures: dict[str, float] = {outcome.value: counts[outcome] for outcome in Outcome}
    figures["retried"] = sum(reply.attempts > 1 for reply in replies)
    figures["seconds"] = round(seconds)
    valid_now = sum(journal.replies[case.id].outcome is Outcome.VALID for case in pending)
    figures["valid per second"] = round(valid_now / seconds, 2)
    return Report(figures, [asdict(reply) for reply in replies])


def judge(case: Case, status: int, body: str) -> tuple[Outcome, str]:
    if status != 200:
        return Outcome.SERVER_ERROR if status >= 500 else Outcome.VIOLATION if status == 422 else Outcome.REFUSED, body
    [choice] = json.loads(body)["choices"]
    text = choice["message"]["content"] or ""
    if choice["finish_reason"] != "stop":
        return Outcome.TRUNCATED if choice["finish_reason"] == "length" else Outcome.SERVER_ERROR, text
    try:
        return Outcome.VALID if reference(bytes(case.schema))(text) else Outcome.SILENTLY_INVALID, text
    except Exception:  # a pattern that Python cannot compile, a reference that does not resolve, and so on
        return Outcome.UNJUDGED, text


def main(arguments: list[str] | None = None) -> int:
    """Exits with 1 if the check or the front gave a wrong verdict, or the front failed."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--engine", metavar="URL", help="a bare vLLM or SGLang")
    parser.add_argument("--front", metavar="URL", help="textgen")
    parser.add_argument("--limit", type=int, metavar="N", help="take N schemas, spread evenly over the file")
    parser.add_argument("--max-tokens", type=int, default=256)
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--concurrency", type=int, default=16)
    parser.add_argument("--journal", type=Path, metavar="FOLDER", help="keep replies here, and skip those it has")
    parser.add_argument("--json", action="store_true", help="print the figures and every reply as JSON")
    options = parser.parse_args(arguments)

    try:
        cases = msgspec.json.Decoder(Case).decode_lines(options.file.read_bytes())
    except (OSError, msgspec.DecodeError) as error:
        parser.error(f"cannot read {options.file}: {error}")
    if options.limit and options.limit < len(cases):
        cases = [cases[index * len(cases) // options.limit] for index in range(options.limit)]
    urls = {
        side: url.rstrip("/").removesuffix("/v1") for side in ("engine", "front") if (url := getattr(options, side))
    }
    try:
        reports = {
            side: asyncio.run(online(cases, url, Journal(options.journal, side), options)) for side, url in urls.items()
        }
    except aiohttp.ClientError as error:
        parser.error(f"cannot list the models: {error}")
    reports = reports or {"offline": offline(cases)}

    if options.json:
        print(json.dumps({side: asdict(report) for side, report in reports.items()}, indent=2))
    else:
        print(f"{'':20}", *(f"{side:>8}" for side in reports))
        for name in next(iter(reports.values())).figures:
            print(f"{name:20}", *(f"{report.figures[name]:>8g}" for report in reports.values()))
        for detail in reports["offline"].details if "offline" in reports else ():
            print("{id}: {outcome}: {text:.300}".format_map(detail))
    faults = ("wrongly passed", "wrongly failed", Outcome.SILENTLY_INVALID, Outcome.SERVER_ERROR, Outcome.NO_REPLY)
    return any(report.figures.get(fault) for side, report in reports.items() if side != "engine" for fault in faults)


if __name__ == "__main__":
    sys.exit(main())
