"""Whether a model fits its devices: its footprint, the budget of one device, the verdict, and remedies."""
