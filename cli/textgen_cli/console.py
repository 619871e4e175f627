"""Words for the person at the terminal. They go to stderr, so that stdout stays for programs."""

import sys


class UserError(Exception):
    """Something that the user can mend. It is printed without a traceback."""


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
