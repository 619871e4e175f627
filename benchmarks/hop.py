"""The front's CPU time for a plain request and for a streamed token, against vllm-router's, and what a schema adds.

The same load goes through each to one scripted engine. Both keep metrics and write their logs to a file.
"""

from dataclasses import replace
from functools import partial

from benchmarks import servers
from benchmarks.figures import Figure
from benchmarks.load import PLAIN, TOKEN, TOKEN_SECONDS, compare, microseconds

_PROPERTIES = {
    "topic": {"enum": ["delivery", "refund", "other"], "description": "What the customer asks about."},
    "days_late": {"type": "integer", "minimum": 0, "description": "How late the parcel is."},
    "steps": {"type": "array", "items": {"type": "string"}, "description": "What the customer should do."},
    "closing": {"const": " word" * PLAIN.tokens, "description": "The last words."},
}
_SCHEMA = {"type": "object", "properties": _PROPERTIES, "required": list(_PROPERTIES), "additionalProperties": False}
_CONSTRAINED = replace(
    PLAIN,
    unit="request under a cached schema",
    fields={
        "max_tokens": 64,
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": _SCHEMA}},
    },
)


def measure(rounds: int = 5) -> list[Figure]:
    with (
        servers.scripted_engine(TOKEN_SECONDS) as engine,
        servers.front(engine) as ours,
        # Its default also keeps a tree of prompts, which is work that the front does not do.
        servers.vllm_router("round_robin", [engine]) as theirs,
    ):
        rows = (
            (TOKEN, "vllm-router", partial(microseconds, theirs, TOKEN), 0.9),
            (PLAIN, "vllm-router", partial(microseconds, theirs, PLAIN), 1.2),
            (_CONSTRAINED, "a plain request", partial(microseconds, ours, PLAIN), 1.5),
        )
        return [
            compare(
                f"Front's CPU for a {load.unit}",
                {"textgen": partial(microseconds, ours, load), against: peer},
                target,
                rounds,
            )
            for load, against, peer, target in rows
        ]
