"""OpenAI's Responses API, without state: the caller sends the whole conversation each time."""

from textgen_runtime.server.routes.responses.create import ROUTE

__all__ = ["ROUTE"]
