"""A pod as a policy sees it."""

from hashlib import blake2b


class Target:
    def __init__(self, address: str) -> None:
        self.seed = int.from_bytes(blake2b(address.encode(), digest_size=8).digest())
        """The same on every router, so that they agree without talking."""
        self.open = 0
        """The requests that this router has sent it, and that have not ended."""
