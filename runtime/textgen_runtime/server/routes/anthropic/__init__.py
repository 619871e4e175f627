"""Anthropic's Messages API."""

from textgen_runtime.server.routes.anthropic.create import ROUTES

__all__ = ["ROUTES"]
