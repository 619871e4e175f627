"""The file formats of weights, read and written as streams.

The formats' own libraries hold a whole tensor or a whole model in memory, and bring PyTorch or MindSpore with them.
Here a reader only finds where each tensor's bytes lie, and a writer copies them a block at a time. Nothing but the
standard library is imported, so the fetch step and the worker can both use it.
"""
