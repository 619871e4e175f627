"""The HTTP front of one engine.

A request goes one way: `routes` turn any API dialect into one `Request`; `generation` applies its preset, lowers its
constraint, waits for a slot, has `engine` generate, and checks the result; the route writes the reply.
"""
