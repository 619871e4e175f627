"""The TextGenService resource as pydantic models, from which its CRD is generated."""

from textgen_crds.manifest import ManifestError, load, parse
from textgen_crds.service import TextGenService

__all__ = ["ManifestError", "TextGenService", "load", "parse"]
