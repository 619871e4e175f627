"""What the operator and the weights steps say to each other.

The operator calls no hub and reads no Secret. It hands a `ModelRequest` to a step in a pod, and reads a `Report` from
the container's termination message. The two sides may be of different releases, since an upgrade restarts no model, so
each message has a version and readers skip fields that they do not know.
"""

import base64
import hashlib
import re
import zlib
from collections.abc import Collection
from enum import StrEnum
from pathlib import PurePosixPath
from typing import Literal, NamedTuple, Self

from pydantic import Field, ValidationError

from textgen_runtime.models.lora import Lora
from textgen_runtime.models.profile import Dimensions, Profile, Quantization, Value

CLAIM_MOUNT = PurePosixPath("/mnt/claim")  # where a pod has the whole claim of a pvc:// model, read-only
ADAPTER_CLAIMS = PurePosixPath("/mnt/adapter-claims")  # has a folder like it for each claim of pvc:// adapters
COMPILE_CACHE_VARIABLE = "TEXTGEN_COMPILE_CACHE"  # names a folder that the fetch step makes for the engine
EXIT_PASSING = 1
EXIT_PERMANENT = 3
PROGRESS_PATH = "/progress"
PULL_SECRETS_VARIABLE = "TEXTGEN_PULL_SECRETS"  # names a folder of Docker configs, each ending in .json
REPORT_LIMIT = 4096  # The kubelet cuts a longer termination message, which would break its JSON.
STORE_FOLDER = "[A-Za-z0-9_][-A-Za-z0-9_.]*-[0-9a-f]{20}"  # matches what `store_folder` returns

_STEP = ("python", "-m", "textgen_runtime.weights")


class WeightsFormat(StrEnum):
    """The layout in which an engine reads a model."""

    HUGGINGFACE = "huggingface"  # safetensors or pytorch_model.bin, as published
    SAFETENSORS = "safetensors"
    MINDFORMERS = "mindformers"  # a .ckpt
    MINDFORMERS_ASCEND = "mindformers-ascend"  # a .ckpt, or safetensors for the newer families
    LORA = "lora"  # an adapter, as peft saves it

    @property
    def config_file(self) -> str:
        """The file by which a folder is known for what is asked for."""
        return "adapter_config.json" if self is WeightsFormat.LORA else "config.json"

    @property
    def takes_ckpt(self) -> bool:
        return self in (WeightsFormat.MINDFORMERS, WeightsFormat.MINDFORMERS_ASCEND)


class ModelRequest(Value):
    """A model as the user names it. Credentials are not here: each source's client reads its own variables."""

    version: Literal[1] = 1
    uri: str
    revision: str | None = None
    endpoint: str | None = None
    trust_remote_code: bool = False
    format: WeightsFormat = WeightsFormat.HUGGINGFACE
    converted: Literal[True] | None = None
    """Inspection found that this claim's files need converting, so the engine will look for them in the store."""
    expected_revision: str | None = None
    """What a claim's files were resolved to. Inspection then fails if they are others."""
    packed_template: str | None = None
    """The chat template that replaces the model's own, for inspection. Packed, since an argument's size is limited."""

    @property
    def chat_template(self) -> str | None:
        return zlib.decompress(base64.b64decode(self.packed_template)).decode() if self.packed_template else None

    def with_template(self, template: str | None) -> Self:
        packed = base64.b64encode(zlib.compress(template.encode(errors="replace"))).decode() if template else None
        return self.model_copy(update={"packed_template": packed})

    def pinned(self, revision: str) -> Self:
        """Returns the request for exactly the files that an inspection resolved to this revision."""
        if revision.startswith("files-") and (branch := re.sub("@?files-[0-9a-f]{24}$", "", self.revision or "")):
            revision = f"{branch}@{revision}"  # A digest of a listing does not say where to look.
        return self.model_copy(update={"revision": revision})


class Inspection(Value):
    """What can be known of a model without downloading its weights."""

    version: Literal[1] = 1
    revision: str = Field(max_length=128)
    """A commit, or a digest of the listing where the source has no commits."""
    total_bytes: int
    """Of all the files that the engine needs."""
    weight_bytes: int
    converted_bytes: int = 0
    """About how much a conversion writes beside the download; 0 if none is needed, so a folder serves in place."""
    unpacking_bytes: int | None = None
    """How much the layers of an oci:// model take beside the download, while they are unpacked."""
    architecture: str | None = Field(default=None, max_length=128)
    model_type: str | None = Field(default=None, max_length=128)
    dtype: str | None = Field(default=None, max_length=128)
    context_length: int | None = None
    dimensions: Dimensions = Dimensions()
    quantization: Quantization | None = None
    has_chat_template: bool = False
    profile: Profile | None = None
    """Release 0.1.0 made none."""
    lora: Lora | None = None
    """Of an adapter, which has only this, its revision and its sizes."""


class Reason(StrEnum):
    """Why a step failed, in the form that conditions and Events use."""

    INVALID_SOURCE = "InvalidSource"
    MODEL_NOT_FOUND = "ModelNotFound"
    REVISION_NOT_FOUND = "RevisionNotFound"
    SOURCE_CHANGED = "SourceChanged"
    MODEL_GATED = "ModelGated"
    BAD_CREDENTIALS = "BadCredentials"
    PAYMENT_REQUIRED = "PaymentRequired"
    UNTRUSTED_CERTIFICATE = "UntrustedCertificate"
    UNUSABLE_MODEL = "UnusableModel"
    UNSUPPORTED_ADAPTER = "UnsupportedAdapter"
    WRONG_BASE_MODEL = "WrongBaseModel"
    CONVERSION_FAILED = "ConversionFailed"
    VOLUME_FULL = "VolumeFull"
    STORE_NOT_WRITABLE = "StoreNotWritable"
    HUB_UNREACHABLE = "HubUnreachable"
    STORAGE_REFUSED = "StorageRefused"
    DOWNLOAD_STALLED = "DownloadStalled"
    CORRUPT_DOWNLOAD = "CorruptDownload"
    INTERNAL_ERROR = "InternalError"


_PASSING = {
    Reason.HUB_UNREACHABLE,
    Reason.STORAGE_REFUSED,
    Reason.DOWNLOAD_STALLED,
    Reason.CORRUPT_DOWNLOAD,
    Reason.INTERNAL_ERROR,
}


class Failure(Value):
    reason: str
    """A `Reason`, or one that a newer release knows."""
    message: str
    """Names the model, the cause and the remedy, and holds no secret."""
    permanent: bool
    """Trying again cannot help until somebody changes something."""

    @classmethod
    def of(cls, reason: Reason, message: str) -> Self:
        return cls(reason=reason.value, message=message, permanent=reason not in _PASSING)


class Report(Value):
    """A step's termination message: a failure, or else an inspection. A sweep that succeeds has neither."""

    version: Literal[1] = 1
    inspection: Inspection | None = None
    failure: Failure | None = None

    def encode(self) -> bytes:
        """At most `REPORT_LIMIT` bytes. A long message loses its middle, since the remedy comes last."""
        encoded = self.model_dump_json(exclude_none=True).encode()
        if len(encoded) <= REPORT_LIMIT or self.failure is None:
            return encoded
        message = self.failure.message
        keep = min(len(message) * 2 // 5, REPORT_LIMIT // 2)
        shorter = self.failure.model_copy(update={"message": f"{message[:keep]}…{message[-keep:]}"})
        return type(self)(failure=shorter).encode()

    @classmethod
    def decode(cls, message: str | bytes) -> Self | None:
        """`None` for what is no report, such as the message of a container that was killed."""
        try:
            report = cls.model_validate_json(message)
        except ValidationError:
            return None
        return report if report.inspection or report.failure else None


class Stage(StrEnum):
    WAITING = "Waiting"  # for the source's listing, or for another process that fetches the same model
    VERIFYING = "Verifying"
    DOWNLOADING = "Downloading"
    CONVERTING = "Converting"


class Progress(Value):
    """What the fetch step answers at `PROGRESS_PATH` while it runs."""

    version: Literal[1] = 1
    stage: Stage = Stage.WAITING
    done_bytes: int = 0
    total_bytes: int = 0

    @property
    def percent(self) -> int:
        return self.done_bytes * 100 // self.total_bytes if self.total_bytes else 0


class Claim(NamedTuple):
    name: str
    folder: PurePosixPath
    """The model's folder, as a pod sees it."""


def claim_of(uri: str, format: WeightsFormat = WeightsFormat.HUGGINGFACE) -> Claim | None:
    if not uri.startswith("pvc://"):
        return None
    name, _, path = uri.removeprefix("pvc://").partition("/")
    return Claim(name, (ADAPTER_CLAIMS / name if format is WeightsFormat.LORA else CLAIM_MOUNT) / path.lstrip("/"))


def store_folder(request: ModelRequest, revision: str) -> PurePosixPath:
    """A model's folder, relative to the store's root, given the revision that inspection resolved.

    The digest is the key, and the rest is for people. A mirror has the same files, so the endpoint is no part of it;
    `trust_remote_code` adds files, so it is.
    """
    uri = request.uri.rstrip("/")
    key = "\0".join([uri, revision, request.format, "code" if request.trust_remote_code else ""])
    label = re.sub(r"[^A-Za-z0-9_.]+", "-", uri)[:96].strip("-.")
    return PurePosixPath(f"{label}-{hashlib.sha256(key.encode()).hexdigest()[:20]}")


def compile_caches(model: str) -> PurePosixPath:
    """Returns what holds each service's compile cache for the model in this folder, relative to the store's root."""
    return PurePosixPath(".compiled", model)


def inspect_command(request: ModelRequest) -> list[str]:
    return [*_STEP, "inspect", f"--request={_argument(request)}"]


def fetch_command(request: ModelRequest, revision: str, store: str, progress_port: int) -> list[str]:
    """Fills `store_folder(request, revision)` under `store`."""
    options = [f"--revision={revision}", f"--store={store}", f"--progress-port={progress_port}"]
    return [*_STEP, "fetch", f"--request={_argument(request)}", *options]


def adapters_command(live: str, board: str, model: str) -> list[str]:
    """Keeps delivering to `board` the adapters that the live configs in the folder `live` list."""
    return [*_STEP, "adapters", f"--live={live}", f"--board={board}", f"--model={model}"]


def sweep_command(store: str, days: int, in_use: Collection[str]) -> list[str]:
    """Removes what has gone unused under `store` for so many days, but for the folders in `in_use`."""
    return [*_STEP, "sweep", f"--store={store}", f"--days={days}", *(f"--in-use={name}" for name in sorted(in_use))]


def pinned_request(fetch: list[str]) -> ModelRequest:
    """Returns the request of a `fetch_command`, pinned to the revision that it fetches."""
    options = dict(argument.split("=", 1) for argument in fetch if argument.startswith("--"))
    return ModelRequest.model_validate_json(options["--request"]).pinned(options["--revision"])


def _argument(request: ModelRequest) -> str:
    # The kubelet expands $(NAME) in a command, which would let a URI quote a Secret.
    return request.model_dump_json(exclude_none=True).replace("$", r"\u0024")
