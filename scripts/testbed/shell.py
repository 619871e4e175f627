"""Running other programs: quiet when they succeed, and quoted in the error when they fail."""

import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path

from testbed.errors import SetupError


def run(
    *command: str | Path,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: str = "",
) -> str:
    """Run a command to its end and return its standard output."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, env=env, cwd=cwd, input=stdin, capture_output=True, text=True, check=False)
    except FileNotFoundError as error:
        raise SetupError(f"cannot run {words[0]}: {error}") from error
    if done.returncode:
        output = (done.stdout[-3000:] + done.stderr[-3000:]).strip()
        raise SetupError(f"`{shlex.join(words)}` exited with {done.returncode}:\n{output}")
    return done.stdout


def succeeds(*command: str | Path) -> bool:
    try:
        run(*command)
    except SetupError:
        return False
    return True
