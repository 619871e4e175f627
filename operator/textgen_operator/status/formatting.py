"""Messages and times in the form that status and Events hold them."""

from datetime import UTC, datetime

_MESSAGE_LIMIT = 1000  # of an Event


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def shortened(message: str) -> str:
    """Returns one line, for a column. A long one loses its middle, since the remedy comes last."""
    line, half = " ".join(message.split()), _MESSAGE_LIMIT // 2
    return line if len(line) <= _MESSAGE_LIMIT else f"{line[:half]}…{line[1 - half :]}"
