"""Builds layers and manifests byte by byte, sound or not, and pushes them to a real registry."""

import base64
import gzip
import hashlib
import io
import json
import tarfile

import httpx

from testbed.registry import PASSWORD, USER
from textgen_runtime.weights.sources.oci.archives import zstd

MANIFEST, INDEX = "application/vnd.oci.image.manifest.v1+json", "application/vnd.oci.image.index.v1+json"
_COMPRESSORS = {"tar": bytes, "tar+gzip": gzip.compress, "tar+zstd": zstd.compress}


def tar(members, packing="tar"):
    """`members` maps a name to its bytes, or to the target of a link."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            if isinstance(content, str):
                header.type, header.linkname, content = tarfile.SYMTYPE, content, b""
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return _COMPRESSORS[packing](buffer.getvalue())


def basic(user=USER, password=PASSWORD):
    return base64.b64encode(f"{user}:{password}".encode()).decode()


class Repository:
    def __init__(self, registry, name):
        self.name, self.host = name, registry.host
        self._http = httpx.Client(
            base_url=f"{registry.endpoint}/v2/{name}", auth=(USER, PASSWORD), timeout=60, verify=False
        )

    def modelpack(self, files, packing, stated=None):
        """One layer for each file, as modctl packs them."""
        layers = []
        for path, content in files.items():
            metadata = json.dumps({"name": path, "size": stated or len(content), "typeflag": 0})
            annotations = {"org.cncf.model.filepath": path, "org.cncf.model.file.metadata+json": metadata}
            data = content if packing == "raw" else tar({path: content}, packing)
            layers.append(
                self.blob(data, f"application/vnd.cncf.model.weight.v1.{packing}") | {"annotations": annotations}
            )
        return self._manifest(self.blob(b"{}", "application/vnd.cncf.model.config.v1+json"), layers)

    def image(self, *layers, packing="tar+gzip"):
        """Each layer is its members, or its bytes as they are to be stored."""
        stored = (layer if isinstance(layer, bytes) else tar(layer, packing) for layer in layers)
        blobs = [self.blob(data, f"application/vnd.oci.image.layer.v1.{packing}") for data in stored]
        return self._manifest(self.blob(b"{}", "application/vnd.oci.image.config.v1+json"), blobs)

    def index(self, by_platform):
        entries = [
            entry | {"platform": dict(zip(("os", "architecture"), platform.split("/"), strict=True))}
            for platform, entry in by_platform.items()
        ]
        return self._put({"mediaType": INDEX, "manifests": entries})

    def blob(self, data, media_type):
        described = _descriptor(data, media_type)
        location = httpx.URL(self._http.post("/blobs/uploads/").raise_for_status().headers["Location"])
        self._http.put(location.copy_add_param("digest", described["digest"]), content=data).raise_for_status()
        return described

    def _manifest(self, config, layers):
        return self._put({"mediaType": MANIFEST, "config": config, "layers": layers})

    def _put(self, document):
        """Moves the tag v1 to the document, and returns its descriptor."""
        data, kind = json.dumps({"schemaVersion": 2, **document}).encode(), document["mediaType"]
        self._http.put("/manifests/v1", content=data, headers={"Content-Type": kind}).raise_for_status()
        return _descriptor(data, kind)


def _descriptor(data, media_type):
    return {"mediaType": media_type, "digest": f"sha256:{hashlib.sha256(data).hexdigest()}", "size": len(data)}
