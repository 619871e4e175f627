"""The TextGenService resource as pydantic models, from which its CRD is generated."""
