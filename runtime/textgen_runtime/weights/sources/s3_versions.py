"""What a versioned bucket held at each earlier moment."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from textgen_runtime.weights.sources.s3_client import S3Object, Write


def earlier_states(writes: Sequence[Write]) -> Iterator[list[S3Object]]:
    """Takes back one write after another, the newest first. `writes` are in the bucket's own order."""
    by_key: dict[str, list[Write]] = defaultdict(list)
    for _, write in sorted(enumerate(writes), key=lambda each: (each[1].at, each[1].is_latest, -each[0])):
        by_key[write.key].append(write)
    # Times are whole seconds. Within one, a key's second write most likely came after another key's first.
    order = sorted((write.at, rank, key) for key, own in by_key.items() for rank, write in enumerate(own))
    for _, _, key in reversed(order):
        yield [own[-1].result for own in by_key.values() if own and own[-1].result]
        by_key[key].pop()
