"""From a model's files to its profile: what it does, how it writes, and what it caches. Pure."""
