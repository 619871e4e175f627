"""The router's CPU time for a plain request and for a streamed token, against vllm-router's.

The same load goes through each to the same two fronts. Ours has the policy `prefix`. The peer has round robin, which
reads no prompt and costs it less than its default.
"""

from functools import partial

from benchmarks import replicas, servers
from benchmarks.figures import Figure
from benchmarks.load import PLAIN, TOKEN, TOKEN_SECONDS, compare, microseconds


def measure(rounds: int = 5) -> list[Figure]:
    with (
        servers.scripted_engine(TOKEN_SECONDS) as engine,
        replicas.running([engine, engine]) as two,
        two.router("prefix") as ours,
        servers.vllm_router("round_robin", two.fronts) as theirs,
    ):
        figures = []
        for load in (TOKEN, PLAIN):
            sides = {"textgen": partial(microseconds, ours, load), "vllm-router": partial(microseconds, theirs, load)}
            figures.append(compare(f"Router's CPU for a {load.unit}", sides, 1, rounds))
        return figures
