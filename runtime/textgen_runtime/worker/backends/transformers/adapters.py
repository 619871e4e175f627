"""LoRA adapters on a Transformers model, through peft, which lets each row of a batch have its own."""

import itertools
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from peft import LoraConfig, PeftModel
from peft.tuners.lora import LoraLayer
from transformers import PreTrainedModel

from textgen_runtime.worker.backend import AdapterError

_NONE = "__base__"  # peft's name for no adapter


class Adapters:
    """peft wraps the model's layers in place. None of its adapters is ever active, so a plain call gets the base."""

    def __init__(self, model: PreTrainedModel, largest_rank: int) -> None:
        self._model = model
        self._largest_rank = largest_rank
        self._peft: PeftModel | None = None
        self._layers: list[LoraLayer] = []
        self._inner: dict[str, str] = {}
        """peft makes a name part of its modules' names, which may hold no dot."""
        self._numbers = itertools.count()

    def load(self, name: str, folder: Path) -> None:
        inner = f"adapter_{next(self._numbers)}"
        try:
            self._add(inner, folder)
        except (OSError, ValueError, TypeError, KeyError, RuntimeError) as problem:
            self._delete(inner)
            raise AdapterError(" ".join(str(problem).split())[:400]) from None
        finally:
            self._rest()
        self._inner[name] = inner

    def unload(self, name: str) -> None:
        self._delete(self._inner.pop(name))
        self._rest()

    def forward(self, names: Sequence[str | None], **inputs: object) -> Any:
        """Runs the model with each row under the adapter of that name.

        PeftModel can too, but it leaves its hooks behind if the call fails, and the base would then run under them.
        """
        chosen = {"adapter_names": [self._inner[name] if name else _NONE for name in names]}
        with ExitStack() as hooks:
            for layer in self._layers:
                hook = layer.register_forward_pre_hook(lambda _, args, named: (args, named | chosen), with_kwargs=True)
                hooks.enter_context(hook)
            return self._model(**inputs)

    def _add(self, inner: str, folder: Path) -> None:
        config = LoraConfig.from_pretrained(str(folder))
        if config.r > self._largest_rank:
            raise ValueError(f"its rank is {config.r}, and --max-lora-rank is {self._largest_rank}")
        # Some ways to initialize an adapter change the model's own weights, and they would be run again here.
        # peft's default does not, and under it a targeted module that the file has no tensors for stays as it is.
        config.inference_mode, config.init_lora_weights = True, True
        if self._peft is None:
            self._peft = PeftModel(self._model, config, inner)
        else:
            self._peft.add_adapter(inner, config)
        found = self._peft.load_adapter(str(folder), inner, torch_device=str(self._model.device))
        if strays := found.unexpected_keys:
            raise ValueError(f"the model has no place for {len(strays)} of its tensors, such as {strays[0]}")

    def _delete(self, inner: str) -> None:
        if self._peft:
            with suppress(ValueError):  # It may have failed before peft noted it.
                self._peft.base_model.delete_adapter(inner)

    def _rest(self) -> None:
        if self._peft:
            self._peft.base_model.set_adapter([])
            self._peft.eval().requires_grad_(False)
            self._layers = [module for module in self._model.modules() if isinstance(module, LoraLayer)]
