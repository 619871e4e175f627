"""The built-in engine: one decode loop over Transformers or MindFormers, behind vLLM's HTTP dialect."""
