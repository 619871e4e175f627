"""Rewrites weights in the format that an engine reads: `planning` decides at inspection, and `running` does it."""
