"""For a process that does one short job and exits. Imports nothing heavy, so that it can come before what does."""

import atexit
import gc


def collect_rarely() -> None:
    """Collecting among freshly imported modules, and again at exit, is a fifth or more of such a process's CPU time."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
