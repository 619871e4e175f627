"""All that runs in a model's pods."""
