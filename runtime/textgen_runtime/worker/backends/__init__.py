"""One module or package per framework, each with `load(options) -> Backend`. Only the chosen one is imported."""
