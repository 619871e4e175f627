"""The TextGenService resource as pydantic models, from which its CRD is generated.

Nothing is imported here: a pod needs one or two of these modules, and building every model would slow its start.
"""
