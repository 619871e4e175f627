"""From a manifest to the layers that may hold a model's files, and how each is packed."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError
from pydantic.alias_generators import to_camel

from textgen_crds.uri import OCI_DIGEST
from textgen_runtime.protocol.weights import Reason
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile

_IMAGE_CONFIGS = ("application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json")
_MODELCAR_FOLDER = "models/"
_MODELPACK = ("org.cncf.model", "org.cnai.model")  # It had the second name before it joined the CNCF.
_TITLE, _ORAS_FOLDER = "org.opencontainers.image.title", "io.deis.oras.content.unpack"
_DEEPEST_INDEX = 4


class Packing(Enum):
    RAW = auto()
    TAR = auto()
    GZIP = auto()
    ZSTD = auto()


_BY_SUFFIX = {r"[.+]tar$": Packing.TAR, r"[.+]tar[.+]gzip$": Packing.GZIP, r"[.+]tar[.+]zstd$": Packing.ZSTD}


@dataclass(frozen=True, slots=True, kw_only=True)
class Layer:
    sha256: str
    size: int
    packing: Packing
    folder: str = ""
    """Only what lies below this belongs to the model."""
    path: str | None = None
    """The file that the manifest says it holds."""
    stated_size: int | None = None
    """Of that file."""

    @property
    def name(self) -> str:
        return f"layer-{self.sha256[:12]}"

    @property
    def blob(self) -> ModelFile:
        return ModelFile(path=self.name, size=self.size, digest=self.sha256)

    @property
    def is_compressed(self) -> bool:
        return self.packing in (Packing.GZIP, Packing.ZSTD)


class _Document(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class _Platform(_Document):
    os: str = ""
    architecture: str = ""


class _Descriptor(_Document):
    media_type: str = ""
    digest: str = Field(pattern=f"^{OCI_DIGEST}$")
    size: NonNegativeInt
    annotations: dict[str, str] | None = None
    platform: _Platform = _Platform()

    def modelpack(self, name: str) -> str | None:
        return next(filter(None, ((self.annotations or {}).get(f"{prefix}.{name}") for prefix in _MODELPACK)), None)


class _Manifest(_Document):
    schema_version: int = Field(ge=2, le=2)
    config: _Descriptor | None = None
    layers: list[_Descriptor] | None = None
    manifests: list[_Descriptor] | None = None


class _FileMetadata(_Document):
    size: int | None = None


def layers_of(digest: str, manifest_of: Callable[[str], bytes]) -> list[Layer]:
    """Returns the layers, the lowest first."""
    try:
        for _ in range(_DEEPEST_INDEX):
            manifest = _Manifest.model_validate_json(manifest_of(digest))
            if not manifest.manifests:
                return _layers(manifest)
            digest = min(manifest.manifests, key=_rank).digest
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "json_invalid" and not first["loc"]:
            raise ValueError("not JSON") from None
        message = f"its manifest is refused ({'.'.join(map(str, first['loc']))}: {first['msg']}): push it again"
        raise WeightsError(Reason.UNUSABLE_MODEL, message) from None
    raise WeightsError(Reason.UNUSABLE_MODEL, "it is an index of indexes: name the digest of one image")


def _rank(entry: _Descriptor) -> int:
    """Every node takes the same entry, whatever its own platform. An attestation's platform is `unknown`."""
    return {("linux", "amd64"): 0, ("unknown", "unknown"): 2}.get((entry.platform.os, entry.platform.architecture), 1)


def _layers(manifest: _Manifest) -> list[Layer]:
    descriptors = manifest.layers or []
    has_paths = any(each.modelpack("filepath") for each in descriptors)
    if manifest.config and manifest.config.media_type in _IMAGE_CONFIGS and not has_paths:
        return [_of_image(each) for each in descriptors]
    # Training data is no part of what is served, and may be far larger.
    return [layer for each in descriptors if ".dataset." not in each.media_type and (layer := _of_artifact(each))]


def _of_image(descriptor: _Descriptor) -> Layer:
    if not (packing := _packing(descriptor)):
        message = f"a layer is of the type {descriptor.media_type[:100]!r}: push it as tar, tar+gzip or tar+zstd"
        raise WeightsError(Reason.UNUSABLE_MODEL, message)
    return Layer(sha256=_hex(descriptor), size=descriptor.size, packing=packing, folder=_MODELCAR_FOLDER)


def _of_artifact(descriptor: _Descriptor) -> Layer | None:
    annotations, path, packing = descriptor.annotations or {}, descriptor.modelpack("filepath"), _packing(descriptor)
    is_plain_file = descriptor.media_type.startswith("application/vnd.oci.") and _ORAS_FOLDER not in annotations
    if not path and _TITLE in annotations and (is_plain_file or not packing):  # ORAS labels any file as a tar archive.
        path, packing = annotations[_TITLE], None
    if not (path or packing):
        return None
    stated = _FileMetadata.model_validate_json(descriptor.modelpack("file.metadata+json") or "{}").size
    return Layer(
        sha256=_hex(descriptor), size=descriptor.size, packing=packing or Packing.RAW, path=path, stated_size=stated
    )


def _packing(descriptor: _Descriptor) -> Packing | None:
    return next((packing for suffix, packing in _BY_SUFFIX.items() if re.search(suffix, descriptor.media_type)), None)


def _hex(descriptor: _Descriptor) -> str:
    return descriptor.digest.removeprefix("sha256:")
