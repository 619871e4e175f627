"""Constraints on a reply: parsed once, lowered to what an engine enforces, and checked against the original."""
