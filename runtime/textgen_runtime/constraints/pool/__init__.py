"""Runs jobs of unknown cost in child processes, so that none can stall or sink the server.

Threads would not do: a regex engine or a parser in native code cannot be interrupted, and may overflow its stack.
"""

from textgen_runtime.constraints.pool.lanes import Lane, Pool
from textgen_runtime.constraints.pool.worker import JobFailed, JobStarved

__all__ = ["JobFailed", "JobStarved", "Lane", "Pool"]
