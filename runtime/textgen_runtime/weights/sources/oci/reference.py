"""What an oci:// URI and `model.revision` name together."""

import re
from typing import NamedTuple, Self

from textgen_crds.uri import OCI_DIGEST, OCI_TAG
from textgen_runtime.protocol.weights import ModelRequest, Reason
from textgen_runtime.weights.errors import WeightsError

DOCKER_HUB = "registry-1.docker.io"


class Reference(NamedTuple):
    host: str
    repository: str
    version: str
    """A tag or a digest."""

    @classmethod
    def of(cls, request: ModelRequest) -> Self:
        name, _, digest = request.uri.removeprefix("oci://").partition("@")
        host, _, path = name.partition("/")
        repository, _, tag = path.partition(":")
        host = canonical_host(host)
        if host == DOCKER_HUB and "/" not in repository:
            repository = f"library/{repository}"
        written, revision = digest or tag, request.revision
        if revision and not re.fullmatch(f"{OCI_TAG}|{OCI_DIGEST}", revision):
            message = f"model.revision is {revision!r}: set it to a tag, or to a whole digest that begins with sha256:"
            raise WeightsError(Reason.INVALID_SOURCE, message)
        # A digest may pin a tag, as it does after an @.
        if revision and written and revision != written and (digest or not is_digest(revision)):
            message = f"model.uri names {written} and model.revision names {revision}: remove one"
            raise WeightsError(Reason.INVALID_SOURCE, message)
        return cls(host, repository, revision or written or "latest")


def is_digest(version: str) -> bool:
    return version.startswith("sha256:")


def canonical_host(host: str) -> str:
    return DOCKER_HUB if host.lower() in ("docker.io", "index.docker.io") else host.lower()
