"""HTTP/1.1 on bare asyncio protocols, with httptools parsing.

Every token crosses the front, and a framework's cost per write is the front's whole budget: against vllm-router,
FastAPI with httpx spends 4 to 5 times the CPU per token and aiohttp 1.5 times. This package knows nothing of models.
"""
