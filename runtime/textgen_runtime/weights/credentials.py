"""Keeps a long-lived process's credentials current.

A container's variables are set once, when it starts, but the kubelet keeps the files of a mounted Secret up to date.
"""

import os
from pathlib import Path

from textgen_runtime.protocol.adapters import CREDENTIALS


class MountedCredentials:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._found: dict[str, str] = {}

    def refresh(self) -> None:
        """Copies each file into the variable of its name, from which the next download takes it. Raises `OSError`."""
        files = (self._folder / name for name in CREDENTIALS)
        found = {file.name: os.fsdecode(file.read_bytes()).replace("\0", " ") for file in files if file.exists()}
        if found != self._found:
            # One that is gone is emptied and not removed, since other threads may be going through the environment.
            os.environ.update(dict.fromkeys(self._found.keys() - found.keys(), "") | found)
            self._found = found
