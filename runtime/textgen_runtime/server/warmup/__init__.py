"""What a model generates before it gets traffic, and before changed settings do.

An engine compiles kernels and starts its grammar back end on first use, which makes a first request several times
slower than the next. The requests here go through the same pipeline as a user's, so they also prove it.
"""

from textgen_runtime.server.warmup.engine import warm_engine
from textgen_runtime.server.warmup.errors import BadSettings, WarmupError
from textgen_runtime.server.warmup.settings import check_settings, lower_constraints

__all__ = ["BadSettings", "WarmupError", "check_settings", "lower_constraints", "warm_engine"]
