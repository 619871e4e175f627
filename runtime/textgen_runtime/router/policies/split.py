"""Which conversations go to a canary."""

from hashlib import blake2b


def is_for_canary(conversation: int, weight: int) -> bool:
    """Every router gives the same answer, and a higher weight only adds conversations."""
    return int.from_bytes(blake2b(conversation.to_bytes(4), digest_size=4).digest()) % 100 < weight
