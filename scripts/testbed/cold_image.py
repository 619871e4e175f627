"""An image that the test cluster's node lacks, in a real registry whose downloads a test can hold or slow.

The image is one that the node has, with a further layer of random bytes. So the pull fetches exactly that layer.

    with cold_image(like, megabytes=8) as cold:
        cold.flow.bytes_per_second = 1 << 20
        ...  # name cold.name in a pod
"""

import contextlib
import hashlib
import io
import json
import os
import socket
import socketserver
import tarfile
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import httpx

from testbed import node_config, second_node
from testbed.flow import Flow
from testbed.image_store import ImageStore
from testbed.registry import Registry

_OCI = "application/vnd.oci.image"
_CHUNK = 1 << 16


@dataclass(frozen=True)
class ColdImage:
    name: str
    flow: Flow


@contextlib.contextmanager
def cold_image(like: str, megabytes: int) -> Iterator[ColdImage]:
    """Only inside the cluster, since containerd speaks plain HTTP to its own loopback alone."""
    store, tag = ImageStore(second_node.named(node_config.NAME)), like.rpartition(":")[2]
    with tempfile.TemporaryDirectory() as scratch, Registry(Path(scratch)) as registry, _Relay(registry.host) as relay:
        with httpx.Client(base_url=f"{registry.endpoint}/v2/cold/", timeout=120, trust_env=False) as client:
            _push(client, store, like, tag, megabytes)
        threading.Thread(target=relay.serve_forever, args=(0.02,), daemon=True).start()
        name = f"127.0.0.1:{relay.server_address[1]}/cold:{tag}"
        try:
            yield ColdImage(name, relay.flow)
        finally:
            relay.flow.cut()
            relay.shutdown()
            store.remove(name)


def _push(client: httpx.Client, store: ImageStore, like: str, tag: str, megabytes: int) -> None:
    def upload(kind: str, content: bytes) -> dict[str, object]:
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        location = httpx.URL(client.post("blobs/uploads/").raise_for_status().headers["Location"])
        client.put(location.copy_add_param("digest", digest), content=content).raise_for_status()
        return {"mediaType": f"{_OCI}.{kind}", "digest": digest, "size": len(content)}

    manifest = store.manifest(like)
    config = json.loads(store.read(manifest["config"]["digest"]))
    layers = [
        upload(
            "layer.v1.tar+gzip" if each["mediaType"].endswith("gzip") else "layer.v1.tar", store.read(each["digest"])
        )
        for each in manifest["layers"]
    ]
    layers.append(upload("layer.v1.tar", _random_layer(megabytes)))
    config["rootfs"]["diff_ids"].append(layers[-1]["digest"])
    config["history"].append({"created": config["created"]})
    document = {"schemaVersion": 2, "config": upload("config.v1+json", json.dumps(config).encode()), "layers": layers}
    headers = {"Content-Type": f"{_OCI}.manifest.v1+json"}
    client.put(f"manifests/{tag}", content=json.dumps(document), headers=headers).raise_for_status()


def _random_layer(megabytes: int) -> bytes:
    entry, layer = tarfile.TarInfo("ballast"), io.BytesIO()
    entry.size = megabytes * 10**6
    with tarfile.open(fileobj=layer, mode="w") as archive:
        archive.addfile(entry, io.BytesIO(os.urandom(entry.size)))
    return layer.getvalue()


class _Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to the registry, and its answers through `flow`."""

    daemon_threads = True

    def __init__(self, registry: str) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        host, _, port = registry.rpartition(":")
        self.registry, self.flow = (host, int(port)), Flow()


class _Connection(socketserver.BaseRequestHandler):
    server: _Relay

    def handle(self) -> None:
        with socket.create_connection(self.server.registry) as registry, contextlib.suppress(OSError):
            threading.Thread(target=self._pass_requests, args=(registry,), daemon=True).start()
            while chunk := registry.recv(_CHUNK):
                while chunk:
                    if not (granted := self.server.flow.take(len(chunk))):
                        return
                    self.request.sendall(chunk[:granted])
                    chunk = chunk[granted:]

    def _pass_requests(self, registry: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while chunk := self.request.recv(_CHUNK):
                registry.sendall(chunk)
            registry.shutdown(socket.SHUT_WR)
