"""How long a server asks to be left alone."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime


def seconds_to_wait(status: int, headers: Mapping[str, str]) -> int:
    """Returns 0 if the reply names no time. `headers` are found by their lower-case names."""
    # The hub sends RateLimit with every reply, so it counts only when a limit is what was hit.
    resets = [_reset_of(limit) for limit in headers.get("ratelimit", "").split(",")] if status == 429 else []
    return max(resets, default=0) or _retry_after(headers.get("retry-after", "").strip())


def _reset_of(limit: str) -> int:
    """Reads one limit of the IETF's RateLimit header, such as `"api";r=0;t=25`. Its time is rounded down."""
    fields = dict(re.findall(r";\s*([rt])\s*=\s*([0-9]{1,9})", limit))
    return int(fields["t"]) + 1 if "t" in fields and int(fields.get("r", 0)) == 0 else 0


def _retry_after(value: str) -> int:
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", value):
        return math.ceil(float(value))
    try:
        moment = parsedate_to_datetime(value)
    except (ValueError, OverflowError):
        return 0
    return max(0, math.ceil((moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()))
