"""From a Request to a checked Reply: preset, constraint, admission, engine, check. `pipeline` holds the order."""
