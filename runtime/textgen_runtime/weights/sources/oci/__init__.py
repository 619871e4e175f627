"""`oci://registry/repository:tag`: a ModelPack artifact, files pushed with ORAS, or a modelcar image."""

from textgen_runtime.weights.sources.oci.source import Oci

__all__ = ["Oci"]
