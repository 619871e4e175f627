"""How each engine is started to take LoRA adapters, and how it is given one while it runs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

RANKS = (16, 32, 64, 128, 256, 320, 512)
"""The ranks that an engine is started with: vLLM's choices from 16 on, so that most adapters need no restart."""

LORA_FLAGS = dict.fromkeys(
    ("--enable-lora", "--lora-modules", "--lora-paths", "--max-lora-rank"),
    "list the adapters in spec.adapters, from which the engine's rank follows too",
)

_RANK_FLAG = "--max-lora-rank="
_SLOTS_FLAG = re.compile(r"--max.(?:loras|loras.per.batch|device.loras)[= ]([0-9]{1,4})\b")


@dataclass(frozen=True, slots=True, kw_only=True)
class LoraSupport:
    routes: str = "/v1"
    """What comes before /load_lora_adapter and /unload_lora_adapter."""
    key_variable: str | None = None
    """Those routes need a key, and the engine and the front both read it from this variable."""
    model: str = "{id}"
    """The `model` of a request for an adapter."""
    native_field: str | None = None
    """Names the adapter on a route that takes no `model`."""
    flags: tuple[str, ...] = ()
    flags_on: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Further flags, by the accelerator's type."""
    env: Mapping[str, str] = field(default_factory=dict)
    slots: int | None = None
    """For how many adapters of the largest rank it sets device memory aside. `None`: each takes its own as it loads."""
    scales_by_root: bool = True
    """Whether it honours peft's `use_rslora`."""
    unbounded_metric: bytes | None = None
    """Has a series for every combination of adapters that ever ran together."""

    def arguments(self, rank: int, accelerator: str) -> tuple[str, ...]:
        return ("--enable-lora", f"{_RANK_FLAG}{rank}", *self.flags, *self.flags_on.get(accelerator, ()))


LORA: Mapping[str, LoraSupport] = {
    "vllm": LoraSupport(
        # The host keeps all of them, each with the weights that it replaces, so none is read from disk again.
        flags=("--max-loras=4", "--max-cpu-loras=128"),
        env={"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"},
        slots=4,
        unbounded_metric=b"vllm:lora_requests_info",
    ),
    "sglang": LoraSupport(
        routes="",
        key_variable="SGLANG_ADMIN_API_KEY",
        model="{base}:{id}",  # A bare id would silently select the base model.
        native_field="lora_path",
        flags=("--lora-target-modules=all",),
        flags_on={"cpu": ("--lora-backend=torch_native",), "ascend": ("--lora-backend=ascend",)},
        slots=8,
        scales_by_root=False,
    ),
    "transformers": LoraSupport(),
}


def reserved_ranks(engine: str, arguments: Sequence[str], adapters: int) -> int:
    """Returns the sum of the ranks for which an engine with these arguments, and so many adapters, needs memory."""
    ranks = [each.removeprefix(_RANK_FLAG) for each in arguments if each.startswith(_RANK_FLAG)]
    if not ranks:
        return 0
    chosen = _SLOTS_FLAG.findall(" ".join(arguments))
    return int(ranks[-1]) * (int(chosen[-1]) if chosen else LORA[engine].slots or adapters)
