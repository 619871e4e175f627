"""The part of vLLM's HTTP API that the front uses."""
