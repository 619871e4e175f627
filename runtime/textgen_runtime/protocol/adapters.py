"""What the operator, a pod's adapter fetcher and its front tell each other about LoRA adapters.

The operator pins each adapter and lists it in the live config. The fetcher, which alone has the credentials, reads that
list and leaves a `Delivery` for each in a shared folder, the `board`. The front loads and warms what was delivered, and
reports on each.
"""

import hashlib
import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal, Self

from pydantic import ValidationError

from textgen_runtime.models.lora import Lora
from textgen_runtime.models.profile import Value
from textgen_runtime.protocol.weights import Failure, ModelRequest

TEMPLATE_VARIABLE = "TEXTGEN_TEMPLATE"  # tells the fetcher which files of the ConfigMap are its pod's

CREDENTIALS_VARIABLE = "TEXTGEN_CREDENTIALS"  # names a folder with a file for each of `CREDENTIALS` that is given
CREDENTIALS = ("HF_TOKEN", "MODELSCOPE_API_TOKEN", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
"""The variables that the fetcher reads again while it runs, so that they can be rotated."""
_ID = re.compile(r".+-lora-[0-9a-f]{12}")


class PinnedAdapter(Value):
    """An adapter at the commit that inspection resolved. It is stored with each revision."""

    name: str
    key: str
    """Stands for the fields of the spec that say where it comes from."""
    request: ModelRequest
    commit: str
    lora: Lora

    @property
    def id(self) -> str:
        """The engine's name for these weights. Other weights get another, and so meet none of their KV cache."""
        return f"{self.name}-lora-{_digest(self.key, self.commit)}"


@lru_cache(1024)
def _digest(key: str, commit: str) -> str:
    return hashlib.sha256(f"{key} {commit}".encode()).hexdigest()[:12]


def is_adapter_id(name: str) -> bool:
    return _ID.fullmatch(name) is not None


def fallbacks(
    wanted: Sequence[PinnedAdapter], earlier: Sequence[PinnedAdapter], warm: Collection[str]
) -> list[PinnedAdapter]:
    """Returns the earlier weights that answer for each wanted adapter whose id is not yet among the `warm`.

    Where `earlier` has several of one name, the first that is warm counts, or else the first.
    """
    warm_first = sorted(earlier, key=lambda each: each.id not in warm)
    by_name = {each.name: each for each in reversed(warm_first)}
    pairs = ((each, by_name.get(each.name)) for each in wanted if each.id not in warm)
    return [before for each, before in pairs if before and before.id != each.id]


class Delivery(Value):
    """What came of fetching one adapter: the folder of its checked files, or else a failure."""

    version: Literal[1] = 1
    folder: str | None = None
    failure: Failure | None = None

    @staticmethod
    def path(board: Path, id: str) -> Path:
        """The front holds a shared `flock` on this file while the engine has the adapter, which keeps its files."""
        return board / f"{id}.json"

    @classmethod
    def read(cls, board: Path, id: str) -> Self | None:
        try:
            return cls.model_validate_json(cls.path(board, id).read_bytes())
        except (OSError, ValidationError):
            return None


class AdapterReport(Value):
    """How one pod stands with one `PinnedAdapter`."""

    id: str
    state: Literal["Fetching", "Loading", "Ready", "Failed"]
    failure: Failure | None = None


class AdapterSupport(Value):
    """What a pod must be started with to take adapters while it runs."""

    rank: int
    """The largest LoRA rank that its engine loads."""
    claims: tuple[str, ...] = ()
    """The claims that its fetcher mounts, for pvc:// adapters."""

    def holds(self, other: "AdapterSupport") -> bool:
        return self.rank >= other.rank and set(self.claims) >= set(other.claims)
